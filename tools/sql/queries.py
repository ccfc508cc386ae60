"""Running read-only queries and describing schemas, with results formatted for the model."""

import json
import math
from fnmatch import fnmatchcase
from typing import Any

from tools.errors import ToolError
from tools.sql import limits
from tools.sql.connection import open_session
from tools.sql.session import ResultSet
from tools.sql.tokens import Parameters, Statement, get_keyword, render_sql
from tools.sql.write_statements import READ_KEYWORDS, parse_all_writes


def run_query(database: str, sql: str, parameters: Parameters) -> dict[str, Any]:
    with open_session(database) as session:
        statement = Statement(sql, parameters, session.token_pattern)
        tokens = statement.tokens
        # The database would also reject any other statement, but with a less helpful message.
        start_index = 0 if get_keyword(tokens, 0) != "explain" else 3 if get_keyword(tokens, 1) == "query" else 1
        first_keyword = next((token.keyword for token in tokens[start_index:] if token.keyword != "("), "")
        if first_keyword not in (*READ_KEYWORDS, "with") or parse_all_writes(tokens[start_index:]):
            raise ToolError("sql_query runs one SELECT, or a plain EXPLAIN of one. To change rows, use sql_execute.")
        session.validate_access(statement, is_write=False)
        return build_query_result(session.execute_query(statement, render_sql(tokens), limits.MAX_RESULT_ROWS))


def describe_schema(database: str, patterns: list[str]) -> str:
    with open_session(database) as session:
        heading = f"{database} is on {session.product_name} {session.get_server_version()}."
        table_definitions = session.get_schema()
    matching_names = [
        name
        for name in table_definitions
        if any(
            fnmatchcase(_normalize_table_name(name), _normalize_table_name(pattern)) for pattern in patterns or ["*"]
        )
    ]
    if not matching_names:
        return f"{heading} No table matches `tables`. Available tables: {', '.join(table_definitions) or 'none'}."
    schema_text = "\n\n".join([heading, *(table_definitions[name] for name in matching_names)])
    if len(schema_text) > limits.MAX_RESULT_CHARACTERS and len(matching_names) > 1:
        return (
            f"{heading} The definitions exceed {limits.MAX_RESULT_CHARACTERS:,} characters. "
            f"Pass a subset of these in `tables`: {', '.join(matching_names)}."
        )
    return schema_text


def build_query_result(result_set: ResultSet) -> dict[str, Any]:
    rows, remaining_characters = [], limits.MAX_RESULT_CHARACTERS - len(json.dumps(result_set.columns))
    for row in result_set.rows[: limits.MAX_RESULT_ROWS]:
        row_values = [convert_to_json_value(value) for value in row]
        if (remaining_characters := remaining_characters - len(json.dumps(row_values, ensure_ascii=False)) - 2) < 0:
            break
        rows.append(row_values)
    query_result: dict[str, Any] = {"columns": result_set.columns, "rows": rows}
    if result_set.has_more or len(rows) < len(result_set.rows):
        query_result["incomplete"] = (
            f"The result is truncated: the limit is {limits.MAX_RESULT_ROWS:,} rows and "
            f"{limits.MAX_RESULT_CHARACTERS:,} characters. "
            "Aggregate, filter, truncate long values with substr, or paginate with ORDER BY and OFFSET."
        )
    return query_result


def convert_to_json_value(value: Any) -> Any:
    """Convert `value` to a string if it is bytes or a non-finite float, which JSON cannot represent."""
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _normalize_table_name(name: str) -> str:
    return name.replace('"', "").lower().removeprefix("public.")
