"""Previewing a write statement, and executing it only if its preview still equals the approved one."""

from contextlib import suppress
from typing import Any

from tools.context import ToolContext
from tools.errors import PreviewChanged, ToolError
from tools.previews import Preview
from tools.sql import limits
from tools.sql.connection import open_session
from tools.sql.plan import WritePlan
from tools.sql.queries import build_query_result
from tools.sql.session import DatabaseSession, ResultSet, TransactionConflictError
from tools.sql.side_effects import format_row_count
from tools.sql.tokens import Parameters, Statement, get_keyword, get_keyword_index, quote_identifier, render_sql
from tools.sql.verification import verify_change_counts, verify_written_rows
from tools.sql.write_statements import get_verb_index

MAX_CONFLICT_RETRIES = 2


def preview_statement(database: str, sql: str, parameters: Parameters, max_rows: int, context: ToolContext) -> Preview:
    with open_session(database, "preview") as session:
        plan = WritePlan(session, Statement(sql, parameters, session.token_pattern), database, max_rows)
        return plan.build_preview(context.idempotency_key)


def execute_statement(
    database: str, sql: str, parameters: Parameters, max_rows: int, context: ToolContext
) -> dict[str, Any]:
    for _ in range(MAX_CONFLICT_RETRIES):
        with suppress(TransactionConflictError):
            return _execute_transaction(database, sql, parameters, max_rows, context)
    return _execute_transaction(database, sql, parameters, max_rows, context)


def _execute_transaction(
    database: str, sql: str, parameters: Parameters, max_rows: int, context: ToolContext
) -> dict[str, Any]:
    with open_session(database, "write") as session:
        statement = Statement(sql, parameters, session.token_pattern)
        plan = WritePlan(session, statement, database, max_rows)
        if plan.build_preview(context.idempotency_key) != context.approved_preview:
            raise PreviewChanged("The affected rows no longer match the approved preview.")
        result = _execute_write(session, statement, plan)
        session.commit_transaction()
    return result


def _execute_write(session: DatabaseSession, statement: Statement, plan: WritePlan) -> dict[str, Any]:
    tokens, prediction = statement.tokens, plan.prediction
    has_result_set = get_keyword_index(tokens, "returning") < len(tokens) or (
        not plan.main_write and bool(get_keyword(tokens, get_verb_index(tokens)))
    )
    sql = render_sql(tokens)
    if prediction:
        # RETURNING yields the written rows, which are compared with the prediction before the commit.
        returning_columns = [
            session.format_returning_column(prediction.alias, quote_identifier(column.name))
            for column in prediction.table.columns
        ]
        sql += f"{',' if has_result_set else ' RETURNING'} {', '.join(returning_columns)}"
    result_set, change_counts = session.execute_write(
        statement, sql, plan.row_limit if has_result_set or prediction else None
    )
    if result_set.has_more:
        raise ToolError(
            f"Rolled back: the statement returns more than {format_row_count(plan.row_limit)} or "
            f"{limits.MAX_READ_CHARACTERS:,} characters. Match fewer rows, or increase `max_rows`."
        )
    changed_row_count = verify_change_counts(plan, change_counts)
    result: dict[str, Any] = {"rows_changed": changed_row_count}
    if prediction:
        verify_written_rows(prediction, plan.side_effects, [row[-len(returning_columns) :] for row in result_set.rows])
        result["rows_changed"] = len(result_set.rows)
        if changed_row_count > len(result_set.rows):
            result["changed_by_triggers_and_cascades"] = changed_row_count - len(result_set.rows)
        result_set = ResultSet(
            result_set.columns[: -len(returning_columns)], [row[: -len(returning_columns)] for row in result_set.rows]
        )
    return result | (build_query_result(result_set) if has_result_set else {})
