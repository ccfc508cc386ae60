"""Adds the state of the suspension that follows a restore."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0008_rename_models"),
    ]

    operations = [
        migrations.AddField(
            model_name="site",
            name="confirmation_salt",
            field=models.CharField(default="", max_length=32),
        ),
        migrations.AddField(
            model_name="site",
            name="restored_at",
            field=models.DateTimeField(null=True),
        ),
    ]
