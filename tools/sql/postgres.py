"""The PostgreSQL implementation of `DatabaseSession`.

A read-only transaction blocks table writes, but not `pg_terminate_backend` or `pg_read_file`. So a statement's
functions are first checked in the catalog, and a superuser's queries run under the role `pg_read_all_data`.
"""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from decimal import Decimal

import psycopg
from psycopg.adapt import AdaptersMap
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.numeric import Int4, Int8
from psycopg.types.string import TextLoader

from tools.errors import ToolError
from tools.sql import limits
from tools.sql import postgres_catalog as catalog
from tools.sql.metadata import ChangeCounts, Column, StatementPlan, Table, TableId
from tools.sql.postgres_metadata import load_table, parse_plan
from tools.sql.session import DatabaseSession, InvalidStatementError, ResultSet, Row, TransactionConflictError
from tools.sql.tokens import (
    POSTGRESQL_TOKEN_PATTERN,
    ParameterValue,
    Statement,
    get_called_functions,
    get_keyword,
    render_sql,
)
from tools.sql.volatility import RANDOM_FUNCTIONS

SAFE_FUNCTION_PATTERN = re.compile(
    r"clock_timestamp|timeofday|pg_sleep|pg_(database|indexes|table|(total_)?relation)_size"
)
# These expose passwords, column samples, server files or the statements of other sessions.
RESTRICTED_NAME_PATTERN = re.compile(
    r"pg_(authid|shadow|user_mappings?|subscription|statistic|stats|toast|hba_file_rules|ident_file_mappings"
    r"|file_settings|stat_(activity|statements|get_activity|get_backend_activity))|_pg_user_mappings"
    r"|user_mapping_options"
)
ROW_TOO_LARGE_MARKER = "sayso: row too large"
# Replacements for libpq's messages, which may quote the URL or part of a password that was parsed as a host.
CONNECTION_FAILURE_REASONS = {
    "password": "authentication failed",
    "does not exist": "the database or role does not exist",
    "pg_hba.conf": "pg_hba.conf has no entry for this role and host",
    "too many": "the server's connection limit is reached",
    "timeout": "the connection attempt timed out",
    "refused": "the connection was refused",
    "resolve": "the host name could not be resolved",
    "ssl": "the TLS handshake failed",
}


def _build_adapters() -> AdaptersMap:
    """Build adapters that load values in text format, which is exact even outside the range of Python's types."""
    adapters = AdaptersMap(psycopg.adapters)
    for type_info in psycopg.adapters.types:
        if type_info.name not in ("int2", "int4", "int8", "bool"):
            adapters.register_loader(type_info.oid, TextLoader)
        if type_info.array_oid:
            adapters.register_loader(type_info.array_oid, TextLoader)
    return adapters


ADAPTERS = _build_adapters()


def _adapt_parameter(value: ParameterValue) -> object:
    """Convert a numeric `value` to the type that it would have as a literal in the statement."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, float) or abs(value) >= 2**63:
        return Decimal(repr(value))
    return Int4(value) if abs(value) < 2**31 else Int8(value)


def _open_connection(url: str) -> psycopg.Connection[Row]:
    default_options = {
        "application_name": "sayso",
        "connect_timeout": limits.CONNECT_TIMEOUT_SECONDS,
        "keepalives_idle": 30,
    }
    try:
        connection_options = default_options | conninfo_to_dict(url) | {"client_encoding": "utf8"}
        return psycopg.connect(
            psycopg.conninfo.make_conninfo("", **connection_options),  # type: ignore[arg-type]
            context=ADAPTERS,
            cursor_factory=psycopg.RawCursor,
            prepare_threshold=None,
        )
    except (psycopg.Error, UnicodeError) as error:
        matching_reasons = (
            reason for substring, reason in CONNECTION_FAILURE_REASONS.items() if substring in str(error).lower()
        )
        reason = (
            next(matching_reasons, "the connection failed")
            if isinstance(error, psycopg.OperationalError)
            else "the URL is invalid"
        )
    raise ToolError(f"Cannot connect to the database: {reason}.")


class PostgresSession(DatabaseSession):
    product_name, token_pattern = "PostgreSQL", POSTGRESQL_TOKEN_PATTERN

    def __init__(self, url: str, writable: bool, pooled_connection: psycopg.Connection[Row] | None) -> None:
        super().__init__()
        self.connection = pooled_connection or _open_connection(url)
        # One snapshot for the check and the write. Locking a row changed since then raises TransactionConflictError.
        self.connection.isolation_level, self.connection.read_only = (
            psycopg.IsolationLevel.REPEATABLE_READ,
            not writable,
        )
        try:
            self.is_superuser = self._fetch_all_rows(
                catalog.SESSION_SETTINGS_QUERY,
                f"{limits.STATEMENT_TIMEOUT_SECONDS}s",
                f"{limits.LOCK_TIMEOUT_SECONDS}s",
            )[0][0]
        except ToolError:
            self.connection.close()
            raise

    def end_session(self) -> psycopg.Connection[Row] | None:
        # A write's triggers may leave state that DISCARD ALL does not reset, such as that of an extension.
        if self.connection.read_only:
            with suppress(psycopg.Error):
                self.connection.rollback()
                self.connection.autocommit = True
                self.connection.execute("DISCARD ALL")
                self.connection.autocommit = False
                return self.connection
        self.connection.close()
        return None

    def get_server_version(self) -> str:
        return str(self.connection.info.server_version // 10_000)

    def get_schema(self) -> dict[str, str]:
        return {name: definition for name, definition in self._fetch_all_rows(catalog.SCHEMA_QUERY)}  # noqa: C416

    def _load_table(self, table_id: TableId) -> Table:
        return load_table(self._fetch_all_rows, table_id)

    def validate_access(self, statement: Statement, *, is_write: bool) -> list[str]:
        tokens = statement.tokens
        if restricted_name := next(
            (token.name for token in tokens if RESTRICTED_NAME_PATTERN.fullmatch(token.name)), None
        ):
            raise ToolError(f"Access to {restricted_name} is denied, because it may contain credentials.")
        dotted_names = {token.name for index, token in enumerate(tokens) if get_keyword(tokens, index - 1) == "."}
        if "treat" in (called_names := get_called_functions(tokens)):  # TREAT(x AS f) is equivalent to f(x)
            called_names = {token.name for token in tokens}
        side_effect_functions = []
        for function_name, is_builtin in self._fetch_all_rows(
            catalog.SIDE_EFFECT_FUNCTIONS_QUERY, list(called_names), list(dotted_names)
        ):
            if (
                is_builtin
                and (function_name in RANDOM_FUNCTIONS or SAFE_FUNCTION_PATTERN.fullmatch(function_name))
                and (is_write or function_name != "nextval")
            ):
                continue
            if is_builtin:
                raise ToolError(
                    f"Access to {function_name}() is denied, because it has side effects or reads non-table data."
                )
            if not is_write:
                raise ToolError(
                    f"{function_name}() is declared VOLATILE and may have side effects, so sql_query cannot call it."
                )
            side_effect_functions.append(function_name)
        return side_effect_functions

    def execute_query(self, statement: Statement, sql: str, limit: int) -> ResultSet:
        if not sql.lower().startswith("explain"):
            # The server rejects an oversized row, which this process could only measure after loading it.
            sql = f"""SELECT * FROM (SELECT * FROM ({sql}) AS query LIMIT {limit + 1}) AS limited
                WHERE CAST(CASE WHEN octet_length(CAST(ROW(limited.*) AS text)) > {limits.MAX_READ_CHARACTERS}
                THEN '{ROW_TOO_LARGE_MARKER}' ELSE 'true' END AS boolean)"""
        with self._read_only_transaction():
            return self._fetch_result_set(statement, sql, limit)

    def plan_statement(self, statement: Statement) -> StatementPlan:
        with self._translate_database_errors():
            result_set = self._fetch_result_set(
                statement, f"EXPLAIN (VERBOSE, FORMAT JSON) {render_sql(statement.tokens)}", 1
            )
        if result_set.has_more:
            raise ToolError(f"The statement's plan exceeds the limit of {limits.MAX_READ_CHARACTERS:,} characters.")
        writes, function_names = parse_plan(result_set.rows[0][0], statement)
        function_rows = self._fetch_all_rows(catalog.SIDE_EFFECT_FUNCTIONS_QUERY, list(function_names), [])
        lock_rows = self._check_write_locks()
        return StatementPlan(
            writes,
            indirect_table_names=[name for name, _, is_partition, _ in lock_rows if not is_partition],
            is_rewritten=any(has_rules for *_, has_rules in lock_rows),
            volatile_functions=[name for name, is_builtin in function_rows if not is_builtin],
        )

    def execute_write(
        self, statement: Statement, sql: str, max_returned_rows: int | None
    ) -> tuple[ResultSet, ChangeCounts]:
        [(is_tracking_counts, initial_files)] = self._fetch_all_rows(catalog.TABLE_FILES_QUERY)
        if not is_tracking_counts:
            raise ToolError("The PostgreSQL setting track_counts is off, so changed rows cannot be counted.")
        # The counters include the connection's earlier transactions until they are flushed.
        initial_counts = self._fetch_change_counts()
        with self._translate_database_errors():
            if max_returned_rows is None:
                result_set = ResultSet()
                self.connection.execute(*self._bind_parameters(statement, sql))
            elif (result_set := self._fetch_result_set(statement, sql, max_returned_rows)).has_more:
                return result_set, ChangeCounts()
        self._fetch_all_rows("SET CONSTRAINTS ALL IMMEDIATE")  # deferred triggers change rows too
        self._check_write_locks()
        if self._fetch_all_rows(catalog.TABLE_FILES_QUERY)[0][1] != initial_files:
            raise ToolError(
                "Rolled back: the statement, or a trigger or function, truncates, drops or creates a table."
            )
        return result_set, self._fetch_change_counts() - initial_counts

    def _fetch_change_counts(self) -> ChangeCounts:
        count_rows = self._fetch_all_rows(catalog.CHANGE_COUNTS_QUERY)
        return ChangeCounts({((schema, name), action): row_count for schema, name, action, row_count in count_rows})

    def _check_write_locks(self) -> list[Row]:
        """Return the relations that are locked for writing. Raise ToolError if one is a foreign table."""
        lock_rows = self._fetch_all_rows(catalog.WRITE_LOCKS_QUERY)
        for name, is_foreign, *_ in lock_rows:
            if is_foreign:
                raise ToolError(f"{name} is a foreign table, whose changes cannot be counted or reliably rolled back.")
        return lock_rows

    def commit_transaction(self) -> None:
        try:
            self.connection.commit()
        except psycopg.Error as error:
            # The rollback is certain only if the server reported an ERROR and the connection is still open.
            if self.connection.closed or error.diag.severity_nonlocalized != "ERROR":
                raise ConnectionError("The connection was lost during COMMIT, so the outcome is unknown.") from None
            raise self._convert_error(error) from None

    def build_change_condition(self, column: str, new_value: str) -> str:
        # PostgreSQL compares the stored bytes, whatever the type's equality and the collation.
        return f'CAST({column} AS text) COLLATE "C" IS DISTINCT FROM CAST({new_value} AS text) COLLATE "C"'

    def build_cast(self, expression: str, column: Column) -> str:
        return f"CAST(({expression}) AS {re.sub(r'(?<=character varying)[(][0-9]+[)]', '', column.type)})"

    @contextmanager
    def _read_only_transaction(self) -> Iterator[None]:
        with self._translate_database_errors(), self.connection.transaction(force_rollback=True):
            # With row_security off, a policy that the superuser would bypass raises an error instead of hiding rows.
            role_switch_sql = (
                "; SET LOCAL ROLE pg_read_all_data; SET LOCAL row_security = off" if self.is_superuser else ""
            )
            self.connection.execute(f"SET LOCAL transaction_read_only = on{role_switch_sql}")
            yield

    def _bind_parameters(self, statement: Statement, sql: str) -> tuple[str, list[object]]:
        sql, values = statement.bind_parameters(sql, "$")
        return sql, [_adapt_parameter(value) for value in values]

    def _fetch_result_set(self, statement: Statement, sql: str, limit: int) -> ResultSet:
        # Streaming uses the extended protocol, in which the server itself rejects a second statement.
        result_set, cursor = ResultSet(), self.connection.cursor()
        with closing(cursor.stream(*self._bind_parameters(statement, sql))) as rows:  # type: ignore[type-var]
            result_set.append_rows(rows, limit)
            result_set.columns = [column.name for column in cursor.description or ()]
            if result_set.has_more and len(result_set.rows) == limit:
                next(rows, None)  # an exhausted stream closes without cancelling the query
        return result_set

    def _fetch_all_rows(self, sql: str, *values: object) -> list[Row]:
        with self._translate_database_errors():
            cursor = self.connection.execute(sql, values)
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def _translate_database_errors(self) -> Iterator[None]:
        if self.is_past_deadline():
            raise self.build_timeout_error()
        try:
            yield
        except psycopg.Error as error:
            raise self._convert_error(error) from None

    def _convert_error(self, error: psycopg.Error) -> ToolError:
        sqlstate, diagnostics = error.sqlstate or "", error.diag
        if isinstance(error, psycopg.errors.QueryCanceled):
            return self.build_timeout_error()
        if isinstance(error, psycopg.errors.SerializationFailure | psycopg.errors.DeadlockDetected):
            return TransactionConflictError(
                "Rolled back: a concurrent transaction changed the same rows. Retry the call."
            )
        if self.connection.closed:
            return ToolError("The database connection was lost before COMMIT, so no row changed.")
        if ROW_TOO_LARGE_MARKER in str(error):
            return ToolError(
                f"A row exceeds the limit of {limits.MAX_READ_CHARACTERS:,} bytes. Select fewer columns, or use substr."
            )
        # The detail of a constraint violation quotes the row, including the columns that the preview omits.
        detail = None if sqlstate.startswith(("23", "44")) else diagnostics.message_detail
        message = "\n".join(filter(None, [diagnostics.message_primary or str(error), detail, diagnostics.message_hint]))
        return (InvalidStatementError if sqlstate.startswith(("42", "0A")) else ToolError)(
            f"PostgreSQL: {message[:2000]}"
        )
