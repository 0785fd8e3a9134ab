"""The context of the handler that this thread or task is running."""

from contextvars import ContextVar
from typing import Any

running: ContextVar[Any] = ContextVar("suisha.context")
