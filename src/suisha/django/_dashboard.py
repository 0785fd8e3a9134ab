"""The dashboard as URL patterns of Django."""

from collections.abc import Callable
from typing import Any

from django.http import HttpResponse, HttpResponseBase
from django.urls import include, path, re_path
from django.views.decorators.csrf import csrf_exempt

from .._app.app import App


def dashboard(
    app: App, *, auth: Callable[[Any], object] | None = None, read_only: bool = False
) -> Any:
    """Return the dashboard for your `urlpatterns`, as in `path("suisha/", dashboard(app))`.

    By default it lets superusers in, and sends whoever has not signed in to `LOGIN_URL`. `auth` is
    given Django's request. It returns True or the user's name to let the request in, False to
    refuse it, or a response such as a redirect.
    """
    from ..web._bridge import Asked, Bridge

    judge = _superusers if auth is None else auth
    bridge = Bridge(app, judge, read_only)

    def view(request: Any, rest: str = "") -> Any:
        if isinstance(verdict := judge(request), HttpResponseBase):
            return verdict
        asked = Asked(
            request.method,
            request.scheme,
            request.path,
            rest,
            request.META.get("QUERY_STRING", "").encode("latin-1", "replace"),
            request.headers.items(),
            request.META.get("REMOTE_ADDR"),
            lambda: request.body,
        )
        answer = bridge.answer(asked, verdict)
        response = HttpResponse(answer.body, status=answer.status)
        for name, value in answer.headers:
            if name == "set-cookie":
                response.cookies.load(value)
            else:
                response.headers[name] = value
        return response

    # The dashboard has its own guard against forged requests, and its forms have no token.
    exempt = csrf_exempt(view)
    return include([path("", exempt, name="suisha"), re_path(r"^(?P<rest>[\s\S]+)$", exempt)])


def _superusers(request: Any) -> object:
    from django.contrib.auth.views import redirect_to_login

    if not request.user.is_authenticated:
        start = request.path.removesuffix(request.resolver_match.kwargs.get("rest", ""))
        return redirect_to_login(request.get_full_path() if request.method == "GET" else start)
    return request.user.is_active and request.user.is_superuser and request.user.get_username()
