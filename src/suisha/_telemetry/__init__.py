"""What Suisha tells the outside about its work."""
