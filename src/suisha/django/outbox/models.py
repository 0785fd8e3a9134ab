"""The outbox's table, as Django describes it. It must match `sqlalchemy/_schema.py`."""

from django.db import models


class Row(models.Model):
    """It exists for the migration, and for tests to empty. Suisha itself uses plain SQL."""

    id = models.BigAutoField(primary_key=True)
    app = models.CharField(max_length=200)
    fifo_group = models.CharField(max_length=32, null=True)
    size = models.IntegerField()
    message = models.TextField()
    created_at = models.FloatField()
    available_at = models.FloatField()
    owner = models.CharField(max_length=32, null=True)
    attempts = models.IntegerField()
    refusals = models.IntegerField()
    error = models.CharField(max_length=1000, null=True)

    class Meta:
        db_table = "suisha_outbox"
        default_permissions = ()
        indexes = (
            models.Index(fields=["app", "available_at", "id"], name="suisha_outbox_available"),
            models.Index(fields=["fifo_group", "id"], name="suisha_outbox_group"),
        )
