"""What an operator can do, for every door to share."""
