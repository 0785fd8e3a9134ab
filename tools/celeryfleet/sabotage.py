"""Bugs that are put in Suisha's worker on purpose, to show that the campaign catches them."""

from celery import Task


def delete_before_run() -> None:
    from soak.sabotage import delete_before_success  # Celery's worker must not import Suisha.

    delete_before_success()


def drop_retries() -> None:
    send = Task.apply_async

    def send_unless_a_retry(self, *arguments, **options):
        return None if options.get("retries") else send(self, *arguments, **options)

    Task.apply_async = send_unless_a_retry


def apply(name: str) -> None:
    if name:
        globals()[name]()
