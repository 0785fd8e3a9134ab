"""`suisha doctor --live`, which tries what Suisha relies on in a real account."""
