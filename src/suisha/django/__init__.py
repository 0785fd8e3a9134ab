"""Suisha in a Django project: for its own jobs, and as a backend of Django's tasks."""

from typing import TYPE_CHECKING

from .._core import extras

extras.need("django", "suisha.django")

from ._dashboard import dashboard  # noqa: E402
from ._project import install  # noqa: E402

__all__ = ["Backend", "dashboard", "install"]

if TYPE_CHECKING:
    from ._backend import Backend
else:

    def __getattr__(name: str) -> object:
        """`install` also works where there is no tasks framework."""
        if name != "Backend":
            raise AttributeError(f"module 'suisha.django' has no attribute {name!r}")
        from ._backend import Backend

        return Backend
