"""Runs a Celery app's tasks, unchanged. Suisha receives and settles, and Celery runs them."""

from typing import Any

from .._app.app import App
from .._core import extras
from .._core.errors import ConfigError

__all__ = ["install"]


def install(app: App, celery_app: Any) -> None:
    """Give `app` the tasks and queues of a Celery app, beside any jobs of its own.

    Its workers, drains, Lambda handlers, harness and dashboard then cover the tasks too. It reaches
    SQS as Celery's settings say, except where `App(...)` was given a region, endpoint or session.
    """
    extras.need("celery", "Running a Celery app")
    import celery

    from ._extension import CeleryExtension

    if not isinstance(app, App) or not isinstance(celery_app, celery.Celery):
        raise ConfigError(
            f"install takes a suisha.App and then a Celery app, not {app!r} and {celery_app!r}."
        )
    wiring = app._wiring
    if wiring.given.peer:
        raise ConfigError("This app has a Celery app already. Make a suisha.App for each one.")
    if "settings" in vars(wiring):
        raise ConfigError("This app is in use already. Call install right after making it.")
    extension = CeleryExtension(celery_app, wiring)
    wiring.given.peer = extension.queues
    wiring.registry.extensions.append(extension)
