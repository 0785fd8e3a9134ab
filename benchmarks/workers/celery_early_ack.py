"""The app of celery_jobs.py with Celery's default: a task is acknowledged before it runs."""

from celery_jobs import app

app.conf.task_acks_late = False
