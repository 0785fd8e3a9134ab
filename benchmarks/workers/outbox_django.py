"""Compares a Django transaction that enqueues with one that has an extra insert."""

from urllib.parse import urlsplit

import transactions
from django.conf import settings
from django.db import connection, transaction
from work import TEMPLATE, awaited

import suisha.django

url = urlsplit(transactions.DATABASE)
database = {"NAME": url.path[1:], "USER": url.username, "HOST": url.hostname, "PORT": url.port}
settings.configure(
    INSTALLED_APPS=["suisha.django", "suisha.django.outbox"],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}},
)
app = suisha.App()
suisha.django.install(app)
notify = app.job(name="notify")(awaited)


def execute(sql: str, values: list[str] | None = None) -> None:
    with connection.cursor() as cursor:
        cursor.execute(sql, values)


@transaction.atomic
def plain(n: int) -> None:
    execute(transactions.ORDER)
    execute("INSERT INTO orders (note) VALUES (%s)", [TEMPLATE])


@transaction.atomic
def enqueuing(n: int) -> None:
    execute(transactions.ORDER)
    notify.using(on_commit=True).enqueue(n, TEMPLATE, False)


if __name__ == "__main__":
    transactions.compare(plain, enqueuing, app.flush)
