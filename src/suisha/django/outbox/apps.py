"""Django looks here when `INSTALLED_APPS` has "suisha.django.outbox"."""

from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks


class OutboxConfig(AppConfig):
    """Its migration makes the table `suisha_outbox`."""

    name = "suisha.django.outbox"
    label = "suisha_outbox"
    verbose_name = "Suisha's outbox"

    def ready(self) -> None:
        checks.register(_check_sqlite)


def _check_sqlite(**_: object) -> list[Any]:
    return [
        checks.Warning(
            f'The outbox writes to the database "{alias}" from a thread of its own. So a '
            'transaction that reads and then writes can fail with "database is locked".',
            hint='Add "OPTIONS": {"transaction_mode": "IMMEDIATE"} to that database.',
            id="suisha.W001",
        )
        for alias, each in settings.DATABASES.items()
        if each.get("ENGINE", "").endswith("sqlite3")
        and str(each.get("OPTIONS", {}).get("transaction_mode")).upper()
        not in ("IMMEDIATE", "EXCLUSIVE")
    ]
