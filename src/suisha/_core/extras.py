"""The optional dependencies."""

import importlib.util

from .errors import ConfigError

_MODULES = {
    "alerts": ["apprise"],
    "celery": ["celery", "boto3"],
    "django": ["django"],
    "encrypt": ["cryptography"],
    "postgres": ["psycopg"],
    "redis": ["redis"],
    "sqlalchemy": ["sqlalchemy"],
    "web": ["starlette", "jinja2", "uvicorn"],
}


class MissingExtra(ConfigError, ImportError):
    """A feature needs an optional dependency that is not installed."""


def need(extra: str, feature: str) -> None:
    if not all(map(importlib.util.find_spec, _MODULES[extra])):
        raise MissingExtra(f'{feature} needs an extra. Run: pip install "suisha[{extra}]"')
