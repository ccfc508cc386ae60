"""The SQLite implementation of `DatabaseSession`."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path

from tools.errors import ToolError
from tools.sql import limits
from tools.sql.metadata import ChangeCounts, Column, StatementPlan, Table, TableId
from tools.sql.session import DatabaseSession, InvalidStatementError, ResultSet, Row
from tools.sql.sqlite_metadata import WriteEvent, load_table, resolve_writes
from tools.sql.tokens import ASCII_LOWERCASE_TABLE, SQLITE_TOKEN_PATTERN, Statement, quote_identifier, render_sql
from tools.sql.write_statements import parse_all_writes

DENIED_FUNCTIONS = {"load_extension", "fts3_tokenizer"}
# The pragmas that describe tables, and those that SQLite's full-text search reads internally.
ALLOWED_PRAGMA_PATTERN = re.compile(
    r"table_(x?info|list)|index_(x?info|list)|foreign_key_(list|check)|data_version|page_size"
)
WRITE_ACTIONS = {sqlite3.SQLITE_INSERT: "insert", sqlite3.SQLITE_UPDATE: "update", sqlite3.SQLITE_DELETE: "delete"}
MAX_ROW_BYTES = 16 * limits.MAX_READ_CHARACTERS


def _authorize_action(action: int, first_argument: str | None, second_argument: str | None, *_: object) -> int:
    is_denied = (
        action in (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_DETACH)
        or (action == sqlite3.SQLITE_PRAGMA and not ALLOWED_PRAGMA_PATTERN.fullmatch(first_argument or ""))
        or (action == sqlite3.SQLITE_FUNCTION and second_argument in DENIED_FUNCTIONS)
    )
    return sqlite3.SQLITE_DENY if is_denied else sqlite3.SQLITE_OK


class SqliteSession(DatabaseSession):
    product_name, token_pattern = "SQLite", SQLITE_TOKEN_PATTERN

    def __init__(self, path: str, writable: bool) -> None:
        super().__init__()
        uri = f"{Path(path).absolute().as_uri()}?mode={'rw' if writable else 'ro'}"
        with self._translate_database_errors():
            # A cached statement is not compiled again, so the authorizer would not see it.
            self.connection = sqlite3.connect(
                uri, uri=True, timeout=limits.LOCK_TIMEOUT_SECONDS, isolation_level=None, cached_statements=0
            )
            self.connection.text_factory = lambda data: data.decode(errors="backslashreplace")
            self.connection.execute("PRAGMA foreign_keys = ON")
            self.connection.execute("BEGIN IMMEDIATE" if writable else "BEGIN")
        self.connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.MAX_READ_CHARACTERS)
        self.connection.set_authorizer(_authorize_action)
        self.connection.set_progress_handler(self.is_past_deadline, 10_000)

    def end_session(self) -> None:
        self.connection.close()

    def get_server_version(self) -> str:
        self._fetch_all_rows("SELECT count(*) FROM sqlite_master")  # opening alone does not read the file
        return sqlite3.sqlite_version

    def get_schema(self) -> dict[str, str]:
        rows = self._fetch_all_rows(
            "SELECT tbl_name, sql FROM sqlite_master WHERE sql NOT NULL AND name NOT GLOB 'sqlite_*' ORDER BY 1, rowid"
        )
        return {
            name: "\n".join(f"{sql};" for _, sql in row_group) for name, row_group in groupby(rows, lambda row: row[0])
        }

    def _load_table(self, table_id: TableId) -> Table:
        return load_table(self._fetch_all_rows, table_id)

    def validate_access(self, statement: Statement, *, is_write: bool) -> list[str]:
        return []  # `_authorize_action` checks access while SQLite compiles the statement

    def execute_query(self, statement: Statement, sql: str, limit: int) -> ResultSet:
        with self._translate_database_errors():
            if not sql.lower().startswith("explain"):
                # SQLite limits the size of a value but not of a row, so the row limit is divided among the columns.
                column_count = len(
                    self.connection.execute(
                        *statement.bind_parameters(f"SELECT * FROM ({sql}) LIMIT 0", "?")
                    ).description
                )
                self.connection.setlimit(
                    sqlite3.SQLITE_LIMIT_LENGTH, min(limits.MAX_READ_CHARACTERS, MAX_ROW_BYTES // column_count)
                )
            try:
                return self._fetch_result_set(statement, sql, limit)
            finally:
                self.connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.MAX_READ_CHARACTERS)

    def plan_statement(self, statement: Statement) -> StatementPlan:
        # The first compilation connects the virtual tables, which compile writes of their own.
        self._trace_writes(statement)
        traced_writes = self._trace_writes(statement)
        # The authorizer reports a foreign key action like a write of the statement itself.
        self.connection.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_FKEY, False)
        try:
            traced_writes[None] = self._trace_writes(statement).get(None, [])
        finally:
            self.connection.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_FKEY, True)
        is_replace = any(write.is_replace for write in parse_all_writes(statement.tokens))
        writes = {
            trigger_name: resolve_writes(self._fetch_all_rows, self.get_table, events, trigger_name, is_replace)
            for trigger_name, events in traced_writes.items()
        }
        return StatementPlan(writes[None], {name: value for name, value in writes.items() if name is not None})

    def execute_write(
        self, statement: Statement, sql: str, max_returned_rows: int | None
    ) -> tuple[ResultSet, ChangeCounts]:
        # SQLite counts changes only in total, so a temporary trigger counts each write that the authorizer reports.
        writes = {event[:2] for events in self._trace_writes(statement).values() for event in events}
        count_keys = [
            (table.id, action)
            for name, action in sorted(writes)
            if (table := self.get_table(("main", name))).has_change_counts and not table.is_view
        ]
        change_counts = ChangeCounts()

        def count_change(key_index: int) -> None:
            change_counts[count_keys[key_index]] += 1

        with self._translate_database_errors():
            self.connection.create_function("sayso_count_change", 1, count_change)
            for key_index, (table_id, action) in enumerate(count_keys):
                self.connection.execute(
                    f"CREATE TEMP TRIGGER sayso_count_{key_index} AFTER {action} ON "
                    f"{self.get_table(table_id).qualified_name} BEGIN SELECT sayso_count_change({key_index}); END"
                )
            result_set = self._fetch_result_set(statement, sql, max_returned_rows or 0)
        change_counts[None] = self.connection.total_changes - change_counts.total()
        return result_set, +change_counts

    def _trace_writes(self, statement: Statement) -> dict[str | None, list[WriteEvent]]:
        """Compile `statement`. Return the writes that the authorizer reports, by trigger name or else under None."""
        events: dict[str | None, list[WriteEvent]] = {}

        def record_action(
            action: int, name: str | None, column: str | None, _: object, trigger_name: str | None
        ) -> int:
            trigger_events = events.setdefault(trigger_name, [])
            if action in WRITE_ACTIONS:
                trigger_events.append((name or "", WRITE_ACTIONS[action], column))
            return _authorize_action(action, name, column)

        self.connection.set_authorizer(record_action)
        try:
            with self._translate_database_errors():
                self._fetch_result_set(statement, f"EXPLAIN {render_sql(statement.tokens)}", 0)
        finally:
            self.connection.set_authorizer(_authorize_action)
        return events

    def commit_transaction(self) -> None:
        try:
            self.connection.execute("COMMIT")
        except sqlite3.Error as error:
            # After any other error, such as an I/O error, the outcome of the commit is unknown.
            if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CONSTRAINT):
                raise ToolError(f"SQLite rejected the COMMIT, so no row changed: {error}") from None
            raise

    def build_change_condition(self, column: str, new_value: str) -> str:
        return f"{column} IS NOT ({new_value})"

    def find_column(self, table: Table, name: str) -> Column | None:
        return next(
            (
                column
                for column in table.columns
                if column.name.translate(ASCII_LOWERCASE_TABLE) == name.translate(ASCII_LOWERCASE_TABLE)
            ),
            None,
        )

    def coerce_rows(self, columns: Sequence[Column], rows: list[Row]) -> list[Row]:
        # CAST differs from column affinity, so the values pass through an in-memory table with the same types.
        column_definitions = ", ".join(
            f"c{index} {column.type and quote_identifier(column.type)}" for index, column in enumerate(columns)
        )
        with closing(sqlite3.connect(":memory:")) as memory_connection:
            memory_connection.execute(f"CREATE TABLE t ({column_definitions})")
            memory_connection.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(columns))})", rows)
            return memory_connection.execute("SELECT * FROM t ORDER BY rowid").fetchall()

    def format_returning_column(self, alias: str, column: str) -> str:
        # SQLite 3.40 returns every bare column with the affinity of the first one.
        return f"+{column}"

    def _fetch_result_set(self, statement: Statement, sql: str, limit: int) -> ResultSet:
        with closing(self.connection.execute(*statement.bind_parameters(sql, "?"))) as cursor:
            result_set = ResultSet([column[0] for column in cursor.description or ()])
            result_set.append_rows(cursor, limit)
        return result_set

    def _fetch_all_rows(self, sql: str, *values: object) -> list[Row]:
        with self._translate_database_errors():
            return self.connection.execute(sql, values).fetchall()

    @contextmanager
    def _translate_database_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OverflowError) as error:
            error_code = getattr(error, "sqlite_errorcode", None)
            if error_code == sqlite3.SQLITE_INTERRUPT:
                raise self.build_timeout_error() from None
            raise (InvalidStatementError if error_code == sqlite3.SQLITE_ERROR else ToolError)(
                f"SQLite: {error}"
            ) from None
