import os

from shop.settings import *  # noqa: F403
from shop.settings import DATABASES, INSTALLED_APPS, TASKS

INSTALLED_APPS += ["trials"]
INSTALLED_APPS.remove("suisha.django.outbox")  # These trials are of a project that has no outbox.
TASKS["default"]["QUEUES"] = ["default", "slow"]
TASKS["elsewhere"] = {"BACKEND": "trials.elsewhere.Backend", "QUEUES": ["unheard-of"]}
if port := os.getenv("POSTGRES_PORT"):
    DATABASES["default"] = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": "postgres",
        "USER": "postgres",
        "HOST": "127.0.0.1",
        "PORT": port,
        "CONN_MAX_AGE": None,
    }
