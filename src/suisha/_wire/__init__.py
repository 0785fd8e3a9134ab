"""What messages look like as text: the job envelope and typed values."""
