"""The SQL tools, which read and write the databases granted to the agent."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from tools import ToolContext, ToolError, threads, tool
from tools.previews import Preview
from tools.sql import DATABASE_SETTING_PREFIX, execution, get_database_urls, queries
from tools.sql.connection import open_session
from tools.sql.tokens import Parameters

# Lowercased during validation, so that a rule on `input.database` matches every accepted spelling.
DatabaseName = Annotated[str, AfterValidator(lambda name: name.lower())]


def _list_granted_databases(context: ToolContext) -> list[str]:
    return [name for name in get_database_urls() if name in context.grants.databases]


def _require_granted_database(context: ToolContext, database: str) -> str:
    if database.lower() not in (database_names := _list_granted_databases(context)):
        raise ToolError(
            f"The database {database!r} is not granted to this agent. Granted: {', '.join(database_names) or 'none'}."
        )
    return database.lower()


def _check_database(database: str) -> tuple[bool, str]:
    try:
        with open_session(database) as session:
            return True, f"{database}: {session.product_name} {session.get_server_version()}."
    except ToolError as error:
        return False, f"{database}: {str(error).removesuffix('.')}."


def _check_all_databases() -> str:
    if not get_database_urls():
        raise ToolError(f"No database is configured. Set {DATABASE_SETTING_PREFIX}<NAME> to a database URL.")
    check_results = [
        future.result() for future in [threads.run_in_thread(_check_database, name) for name in get_database_urls()]
    ]
    check_summary = " ".join(message for _, message in check_results)
    if not all(is_reachable for is_reachable, _ in check_results):
        raise ToolError(check_summary)
    return check_summary


@tool(read_only=True, deadline=90, check=_check_all_databases)
def sql_schema(context: ToolContext, database: DatabaseName | None = None, tables: list[str] | None = None) -> str:
    """Get a database's tables, columns, keys and SQL dialect. Use it before writing SQL for that database.

    Args:
        database: The database's name. Leave it out to learn which databases you have.
        tables: Only these tables. A name may hold *.
    """
    if database is None and len(database_names := _list_granted_databases(context)) != 1:
        return f"Your databases: {', '.join(database_names) or 'none'}."
    return queries.describe_schema(
        database_names[0] if database is None else _require_granted_database(context, database), tables or []
    )


@tool(read_only=True, deadline=90, check=_check_all_databases)
def sql_query(
    context: ToolContext, database: DatabaseName, sql: str, parameters: Parameters | None = None
) -> dict[str, Any]:
    """Run one SELECT. Use it to look things up, and to see rows before you change them.

    It cannot write. It stops after 30 seconds, and returns at most 1,000 rows, saying so if there are more.

    Args:
        database: The database's name, from sql_schema.
        sql: One statement in that database's dialect. Put values in `parameters`.
        parameters: A list for the placeholders ? or $1, $2..., or an object for placeholders like :name.
            Give a JSON value or a PostgreSQL array as a string, such as "{1,2}".
    """
    return queries.run_query(_require_granted_database(context, database), sql, parameters or [])


def _preview_statement(
    context: ToolContext, database: str, sql: str, parameters: Parameters | None, max_rows: int
) -> Preview:
    return execution.preview_statement(
        _require_granted_database(context, database), sql, parameters or [], max_rows, context
    )


@tool(preview=_preview_statement, deadline=240, check=_check_all_databases)
def sql_execute(
    context: ToolContext,
    database: DatabaseName,
    sql: str,
    parameters: Parameters | None = None,
    max_rows: Annotated[int, Field(ge=1, le=10_000_000)] = 100,
) -> dict[str, Any]:
    """Run one INSERT, UPDATE, DELETE or MERGE, in a transaction of its own. Use it to change rows.

    The reviewer sees each row before and after, so prefer plain statements that name their rows by key: the effect
    of an upsert or a MERGE cannot be shown. Add RETURNING to learn new ids. It stops after 30 seconds.

    Args:
        database: The database's name, from sql_schema.
        sql: One statement in that database's dialect. Put values in `parameters`.
        parameters: A list for the placeholders ? or $1, $2..., or an object for placeholders like :name.
            Give a JSON value or a PostgreSQL array as a string, such as "{1,2}".
        max_rows: The statement is rolled back if it changes more rows than this that could not be shown beforehand.
    """
    return execution.execute_statement(
        _require_granted_database(context, database), sql, parameters or [], max_rows, context
    )
