"""What `suisha infra` prints."""
