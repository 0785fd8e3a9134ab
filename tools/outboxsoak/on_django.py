"""The app in a Django project. As a program, it commits on the lanes that it is given."""

import contextlib
import sys
import time

import pymysql
from django.conf import settings
from django.db import connection, transaction

import suisha.django

from . import lanes
from .databases import SQLITE_PATIENCE
from .jobs import URL, app, recording, sending
from .plans import Scope, Undo

pymysql.version_info = (2, 2, 1, "final", 0)  # Django asks for that version of mysqlclient.
pymysql.install_as_MySQLdb()

_vendor = URL.get_backend_name().replace("sqlite", "sqlite3")
_database = {"ENGINE": f"django.db.backends.{_vendor}", "NAME": URL.database}
if _vendor == "sqlite3":
    _database["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "timeout": SQLITE_PATIENCE}
else:
    _database |= {"HOST": URL.host, "PORT": URL.port, "USER": URL.username}
settings.configure(
    INSTALLED_APPS=["suisha.django", "suisha.django.outbox"], DATABASES={"default": _database}
)
suisha.django.install(app)


def perform(scope: Scope) -> None:
    with contextlib.suppress(Undo), transaction.atomic(), connection.cursor() as cursor:
        for step in scope.steps:
            if isinstance(step, Scope):
                perform(step)
            else:
                cursor.execute(recording(step))
                sending(step, "default")()
        time.sleep(scope.pause)
        if scope.is_undone:
            raise Undo


def transact(turn: lanes.Turn) -> None:
    try:
        perform(turn.plan)
    except Exception:
        connection.close()  # As Django does at the end of a request that broke its connection.
        raise


if __name__ == "__main__":
    lanes.on_threads(transact, sys.argv[1:])
