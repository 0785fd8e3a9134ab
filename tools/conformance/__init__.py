"""Celery's own integration tests, run against Celery's worker and against Suisha's."""
