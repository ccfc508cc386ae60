"""Renames five models. Their tables keep their names, so no SQL runs."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("approvals", "0007_queue_index")]

    operations = [
        migrations.AlterModelTable("tally", "approvals_tally"),
        migrations.RenameModel("Tally", "MetricCounter"),
        migrations.AlterModelTable("allowance", "approvals_allowance"),
        migrations.RenameModel("Allowance", "RuleDailySum"),
        migrations.AlterModelTable("anchor", "approvals_anchor"),
        migrations.RenameModel("Anchor", "CheckpointHead"),
        migrations.AlterModelTable("figure", "approvals_figure"),
        migrations.RenameModel("Figure", "DailyStatistic"),
        migrations.AlterModelTable("draft", "approvals_draft"),
        migrations.RenameModel("Draft", "PartialResponse"),
    ]
