"""The dashboard and its JSON API, as an ASGI app."""

from .._core import extras

extras.need("web", "The dashboard")

from ._auth import Basic, Token  # noqa: E402
from ._site import dashboard  # noqa: E402

__all__ = ["Basic", "Token", "dashboard"]
