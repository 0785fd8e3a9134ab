"""Django looks here when `INSTALLED_APPS` has "suisha.django.outbox"."""

from django.apps import AppConfig


class OutboxConfig(AppConfig):
    """Its migration makes the table `suisha_outbox`."""

    name = "suisha.django.outbox"
    label = "suisha_outbox"
    verbose_name = "Suisha's outbox"
