"""What is known of jobs, and what a fleet agrees on: in Redis, or in SQLite."""
