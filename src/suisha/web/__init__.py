"""The dashboard and its JSON API, as an ASGI app or a blueprint of Flask."""

from .._core import extras

extras.need("web", "The dashboard")

from ._auth import Basic, Token  # noqa: E402
from ._flask import flask_blueprint  # noqa: E402
from ._site import dashboard  # noqa: E402

__all__ = ["Basic", "Token", "dashboard", "flask_blueprint"]
