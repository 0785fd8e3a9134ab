"""The app that the settings name, for `manage.py suisha` and the processes that it starts."""

from django.conf import settings

from .._core.errors import ConfigError
from ._project import app_at, set_up, tasks_backends

set_up()
if target := getattr(settings, "SUISHA_APP", None):
    app = app_at("The setting SUISHA_APP", target)
elif backends := tasks_backends():
    app = backends[0]._app
else:
    raise ConfigError(
        'The settings name no app. Add SUISHA_APP = "module:name", or a suisha.django.Backend to '
        "TASKS."
    )
