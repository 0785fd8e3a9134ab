"""Where messages wait: SQS, or SQLite with the same meaning."""
