"""Models for the public keys and signed checkpoints that authenticate the audit trail."""

from django.db import models

from approvals.models.json_text import JsonText


class AuditKey(models.Model):
    """The public key of an audit key. A process uses it to check that it has the matching private key."""

    number = models.IntegerField(primary_key=True)
    public_key = models.CharField(max_length=64)

    def __str__(self) -> str:
        return f"key {self.number}"


class Checkpoint(models.Model):
    """A signed list of chain heads, linked to the previous checkpoint."""

    number = models.BigIntegerField(primary_key=True)
    body_json = models.TextField()
    signature = models.CharField(max_length=140)

    body = JsonText("body_json")

    def __str__(self) -> str:
        return f"checkpoint {self.number}"


class CheckpointHead(models.Model):
    """A denormalized copy of one head in a checkpoint, so that a run's page need not scan all checkpoints."""

    pk = models.CompositePrimaryKey("run_id", "seq")
    run_id = models.UUIDField()
    seq = models.IntegerField()
    head = models.CharField(max_length=64)

    class Meta:
        db_table = "approvals_anchor"

    def __str__(self) -> str:
        return f"checkpoint head at #{self.seq}"
