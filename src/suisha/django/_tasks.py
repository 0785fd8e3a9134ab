"""The tasks framework: Django's own from 6.0, and before that its backport."""

import importlib.util

import django

from .._core.extras import MissingExtra

if django.VERSION >= (6,):
    from django.tasks import base, exceptions, signals, task_backends
    from django.tasks.backends.base import BaseTaskBackend
    from django.tasks.exceptions import InvalidTask
    from django.utils.json import normalize_json
elif importlib.util.find_spec("django_tasks"):
    from django_tasks import base, checks, exceptions, signals, task_backends  # noqa: F401
    from django_tasks.backends.base import BaseTaskBackend
    from django_tasks.exceptions import InvalidTaskError as InvalidTask
    from django_tasks.utils import normalize_json
else:
    raise MissingExtra("Before Django 6, tasks need a backport. Run: pip install django-tasks")

__all__ = [
    "BaseTaskBackend",
    "InvalidTask",
    "base",
    "exceptions",
    "normalize_json",
    "signals",
    "task_backends",
]
