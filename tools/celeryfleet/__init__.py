"""One Celery worker and one of Suisha's share queues, under SIGTERM and SQS errors."""
