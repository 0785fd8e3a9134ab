"""Joins an app to the Django project around it."""

import importlib.util
import os
import pkgutil
import threading
import traceback
from collections.abc import Callable
from typing import Protocol

import django
from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, transaction
from django.utils.module_loading import autodiscover_modules

from .._app.app import App
from .._core.errors import ConfigError
from ._connections import MIDDLEWARE

_joining = threading.Lock()


class TasksBackend(Protocol):
    """What the project needs of `Backend`, which itself imports this module."""

    @property
    def _app(self) -> App: ...

    def _discover(self) -> None: ...


def install(app: App) -> None:
    """Connect an app to the Django project.

    It sets Django up, has each installed app's `jobs` module imported, gives every run working
    database connections, and enables `using(on_commit=True)`.
    """
    if not isinstance(app, App):
        raise ConfigError(f"install takes your suisha.App, not {app!r}.")
    if not app._registry.framework:
        app._registry.framework = _Project(app)
        app._registry.middleware[:0] = MIDDLEWARE
    if _has_settings():  # Otherwise the program, or the worker as it starts, sets Django up.
        set_up()


def _has_settings() -> bool:
    """Return whether Django's settings can be read now.

    A package's `__init__` may call this before the settings are named, or while they are being
    read.
    """
    callers = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None)}
    is_named = bool(os.getenv("DJANGO_SETTINGS_MODULE"))
    return settings.configured or (is_named and "django.conf" not in callers)


def set_up() -> None:
    """Set Django up, unless that is done or under way, as when a model's imports lead here."""
    if apps.ready or apps.loading:
        return
    try:
        django.setup()
    except ImproperlyConfigured as error:
        if settings.configured:
            raise
        raise ConfigError(
            f'Django has no settings. Set DJANGO_SETTINGS_MODULE, as in "shop.settings". {error}'
        ) from None


def app_at(source: str, target: object) -> App:
    """Load and install the app at `module:name`. `source` names the setting, for errors."""
    try:
        app = pkgutil.resolve_name(target) if isinstance(target, str) else target
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{source} is {target!r}, which cannot be loaded: {error}.") from error
    if not isinstance(app, App):
        raise ConfigError(f'{source} must name a suisha.App, as in "shop.queue:app".')
    install(app)
    return app


def tasks_backends() -> list[TasksBackend]:
    if django.VERSION < (6,) and not importlib.util.find_spec("django_tasks"):
        return []
    from ._tasks import task_backends

    return [each for each in task_backends.all() if hasattr(type(each), "_discover")]


class _Project:
    def __init__(self, app: App) -> None:
        self.set_up: Callable[[], object] = set_up
        self._app = app
        self._discovered = False
        self._has_outbox: bool | None = None

    def discover(self) -> None:
        if not self._discovered:
            autodiscover_modules("jobs")
            for backend in tasks_backends():
                if backend._app is self._app:
                    backend._discover()
            self._discovered = True

    def join_outbox(self) -> None:
        if self._has_outbox is not None:
            return
        with _joining:
            if self._has_outbox is None:
                if has_outbox := apps.is_installed("suisha.django.outbox"):
                    from ._outbox import Django

                    outbox = self._app._wiring.installed_outbox()
                    outbox.libraries.append(Django(outbox))
                self._has_outbox = has_outbox

    def usual_transaction(self) -> object:
        self.join_outbox()
        return DEFAULT_DB_ALIAS if self._has_outbox else None

    def on_commit(self, send: Callable[[], None]) -> None:
        transaction.on_commit(send)

    async def aon_commit(self, send: Callable[[], None]) -> None:
        """Register `send` on the thread that runs this context's sync code and transactions."""
        await sync_to_async(transaction.on_commit)(send)
