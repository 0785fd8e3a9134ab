"""Controls over when a job runs, each a part beside the run loop."""
