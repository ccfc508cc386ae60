"""The database interface of the SQL tools: one transaction on one connection."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tools.errors import ToolError
from tools.sql import limits
from tools.sql.metadata import ChangeCounts, Column, StatementPlan, Table, TableId
from tools.sql.tokens import Statement

Row = tuple[Any, ...]


class UnpredictableStatementError(Exception):
    """The error for a statement whose effect cannot be predicted. The preview appends the message to "because"."""


class InvalidStatementError(ToolError):
    """The error for a statement that the database rejects as invalid or not permitted."""


class TransactionConflictError(ToolError):
    """The error for a transaction that was rolled back because a concurrent one changed the same rows."""


@dataclass
class ResultSet:
    columns: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    has_more: bool = False

    def append_rows(self, rows: Iterable[Row], limit: int) -> None:
        remaining_characters = limits.MAX_READ_CHARACTERS
        for row in rows:
            remaining_characters -= sum(len(value) if isinstance(value, str | bytes) else 8 for value in row)
            if len(self.rows) == limit or remaining_characters < 0:
                self.has_more = True
                return
            self.rows.append(row)


class DatabaseSession(ABC):
    """One database transaction. Every failure before the commit is a ToolError, as `end_session` rolls back."""

    product_name: ClassVar[str]
    token_pattern: ClassVar[re.Pattern[str]]

    def __init__(self) -> None:
        self.deadline = time.monotonic() + limits.STATEMENT_TIMEOUT_SECONDS
        self._tables: dict[TableId, Table] = {}

    def get_table(self, table_id: TableId) -> Table:
        if table_id not in self._tables:
            self._tables[table_id] = self._load_table(table_id)
        return self._tables[table_id]

    def is_past_deadline(self) -> bool:
        return time.monotonic() > self.deadline

    def build_timeout_error(self) -> ToolError:
        return ToolError(
            f"The statement timed out after {limits.STATEMENT_TIMEOUT_SECONDS} seconds, and was rolled back."
        )

    @abstractmethod
    def end_session(self) -> object | None:
        """Roll back the transaction. Return the connection, reset for reuse, or close it and return None."""

    @abstractmethod
    def get_server_version(self) -> str: ...

    @abstractmethod
    def get_schema(self) -> dict[str, str]:
        """Return the definition of each table and view, keyed by name."""

    @abstractmethod
    def _load_table(self, table_id: TableId) -> Table: ...

    @abstractmethod
    def validate_access(self, statement: Statement, *, is_write: bool) -> list[str]:
        """Raise ToolError if `statement` accesses anything but table data.

        Return the names of the functions that it calls and that may have side effects.
        """

    @abstractmethod
    def execute_query(self, statement: Statement, sql: str, limit: int) -> ResultSet:
        """Run `sql`, a query built from the tokens of `statement`, and return up to `limit` rows."""

    @abstractmethod
    def plan_statement(self, statement: Statement) -> StatementPlan:
        """Compile `statement` in the database, without executing it, and return the writes that it reports."""

    @abstractmethod
    def execute_write(
        self, statement: Statement, sql: str, max_returned_rows: int | None
    ) -> tuple[ResultSet, ChangeCounts]:
        """Execute `sql`. Return up to `max_returned_rows` rows, and the changed row counts.

        The counts include the rows changed by triggers and cascades.
        """

    @abstractmethod
    def commit_transaction(self) -> None: ...

    @abstractmethod
    def build_change_condition(self, column: str, new_value: str) -> str:
        """Return the condition under which assigning `new_value` to `column` causes an ON UPDATE action."""

    def find_column(self, table: Table, name: str) -> Column | None:
        return next((column for column in table.columns if column.name == name), None)

    def build_cast(self, expression: str, column: Column) -> str:
        """Return `expression` cast to the type of `column`. A subclass overrides either this or `coerce_rows`."""
        return expression

    def coerce_rows(self, columns: Sequence[Column], rows: list[Row]) -> list[Row]:
        return rows

    def format_returning_column(self, alias: str, column: str) -> str:
        """Return the expression for `column` in a RETURNING clause."""
        return f"{alias}.{column}"
