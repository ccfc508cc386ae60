"""Models for the search index and the overview statistics. All are derived data that `manage.py reindex` rebuilds."""

from typing import Any

from django.db import models

from approvals.models.json_text import JsonText

ALL_OWNERS = 0


class TermsField(models.TextField):
    """Space-separated search terms, indexed with GIN on PostgreSQL and a trigger-maintained FTS5 table on SQLite."""

    def db_type(self, connection: Any) -> str:
        return "tsvector" if connection.vendor == "postgresql" else "text"


@TermsField.register_lookup
class ContainsTermsLookup(models.Lookup):
    """A lookup for rows that contain all of a list of terms. Terms from `search.terms` have no quote or backslash."""

    lookup_name = "contains_terms"
    prepare_rhs = False

    def as_postgresql(self, compiler: Any, connection: Any) -> tuple[str, list[Any]]:
        column_sql, _ = self.process_lhs(compiler, connection)
        return f"{column_sql} @@ %s::tsquery", [" & ".join(term.replace("*", ":*") for term in self.rhs)]

    def as_sqlite(self, compiler: Any, connection: Any) -> tuple[str, list[Any]]:
        match_expression = " AND ".join(f'"{term}"'.replace('*"', '"*') for term in self.rhs)
        table_alias = compiler.quote_name(self.lhs.alias)
        return f"{table_alias}.id IN (SELECT rowid FROM approvals_terms WHERE approvals_terms MATCH %s)", [
            match_expression
        ]


class IndexEntry(models.Model):
    """The search terms of a call, or of a run excluding its calls. A very long text is split across entries."""

    run_id = models.UUIDField(db_index=True)
    # The call's id, or the run's.
    subject_id = models.UUIDField(db_index=True)
    terms = TermsField()

    def __str__(self) -> str:
        return f"terms of {self.subject_id}"


class IndexedRun(models.Model):
    """The indexing progress of one run."""

    id = models.UUIDField(primary_key=True)
    seq = models.IntegerField()
    # The index entries of calls before this turn are final.
    open_turn = models.IntegerField()
    # The run's contribution to the daily statistics, which is subtracted when the run changes.
    share_json = models.TextField()

    contribution = JsonText("share_json")

    def __str__(self) -> str:
        return f"run {self.id} up to event {self.seq}"


class IndexProgress(models.Model):
    """The singleton row of overall indexing progress. Every index writer locks it."""

    # All runs listed in checkpoints up to this number are indexed.
    checkpoint = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return f"up to checkpoint {self.checkpoint}"


class DailyStatistic(models.Model):
    """An aggregate over the calls or runs of one UTC day. `owner` and `audience` determine its visibility."""

    pk = models.CompositePrimaryKey("owner", "day", "audience", "name", "key")
    # A submitter's id, or ALL_OWNERS for the sum over all submitters.
    owner = models.BigIntegerField()
    day = models.DateField()
    audience = models.TextField()
    name = models.CharField(max_length=20)
    key = models.CharField(max_length=200)
    count = models.BigIntegerField()
    cost_micros = models.BigIntegerField()
    # The number of runs whose cost is unknown.
    unpriced = models.BigIntegerField()

    def __str__(self) -> str:
        return f"{self.name} {self.key} on {self.day}"
