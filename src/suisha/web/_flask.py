"""The dashboard as a blueprint of Flask."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from .._app.app import App
from ._bridge import Asked, Bridge

if TYPE_CHECKING:
    import flask


def flask_blueprint(
    app: App, *, auth: Callable[[Any], object], read_only: bool = False, name: str = "suisha"
) -> "flask.Blueprint":
    """Return the dashboard as a blueprint, to register under any `url_prefix`.

    `auth` is given Flask's request. It returns True or the user's name to let the request in, False
    to refuse it, or a response such as a redirect to your sign-in page.
    """
    from flask import Blueprint, Response, request
    from werkzeug import Response as AnyResponse

    bridge, blueprint = Bridge(app, auth, read_only), Blueprint(name, __name__)

    def body() -> bytes:
        """A hook that has read the form has used the body up."""
        return request.get_data() or urlencode(list(request.form.items(multi=True))).encode()

    @blueprint.route("/", methods=["GET", "POST"])
    @blueprint.route("/<path:rest>", methods=["GET", "POST"], merge_slashes=False)
    def dashboard(rest: str = "") -> AnyResponse:
        if isinstance(verdict := auth(request), AnyResponse):
            return verdict
        asked = Asked(
            request.method,
            request.scheme,
            request.script_root + request.path,
            rest,
            request.query_string,
            request.headers.items(),
            request.remote_addr,
            body,
        )
        answer = bridge.answer(asked, verdict)
        return Response(answer.body, answer.status, answer.headers)

    return blueprint
