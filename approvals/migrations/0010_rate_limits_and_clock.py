"""Stores a rate limit for each model, and what is needed to detect that a clock was set back."""

import datetime

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0009_restore_suspension"),
    ]

    operations = [
        # `pg_restore --clean` of an older backup leaves these tables behind.
        migrations.RunSQL(
            ["DROP TABLE IF EXISTS approvals_clockreading", "DROP TABLE IF EXISTS approvals_modelratelimit"],
            migrations.RunSQL.noop,
        ),
        migrations.CreateModel(
            name="ClockReading",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("host", models.CharField(max_length=300)),
                ("read_at", models.DateTimeField()),
                ("step", models.DurationField(default=datetime.timedelta)),
                ("outdated_due_times", models.JSONField(default=list)),
            ],
        ),
        migrations.CreateModel(
            name="ModelRateLimit",
            fields=[
                ("model", models.CharField(max_length=200, primary_key=True, serialize=False)),
                ("expires_at", models.DateTimeField()),
                ("duration", models.DurationField()),
            ],
        ),
        migrations.RemoveField(
            model_name="site",
            name="model_held_until",
        ),
        migrations.AddField(
            model_name="worker",
            name="lease_seconds",
            field=models.FloatField(default=15),
        ),
    ]
