"""Makes the outbox's table."""

from django.db import migrations, models


class Migration(migrations.Migration):
    """Version 1 of the table."""

    initial = True
    operations = (
        migrations.CreateModel(
            name="Row",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("app", models.CharField(max_length=200)),
                ("fifo_group", models.CharField(max_length=32, null=True)),
                ("size", models.IntegerField()),
                ("message", models.TextField()),
                ("created_at", models.FloatField()),
                ("available_at", models.FloatField()),
                ("owner", models.CharField(max_length=32, null=True)),
                ("attempts", models.IntegerField()),
                ("refusals", models.IntegerField()),
                ("error", models.CharField(max_length=1000, null=True)),
            ],
            options={
                "db_table": "suisha_outbox",
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        fields=["app", "available_at", "id"], name="suisha_outbox_available"
                    ),
                    models.Index(fields=["fifo_group", "id"], name="suisha_outbox_group"),
                ],
            },
        ),
    )
