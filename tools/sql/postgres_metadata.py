"""Reading table metadata from PostgreSQL's catalogs, and a statement's writes from its plan."""

import json
import re
from collections.abc import Callable

from tools.sql import postgres_catalog as catalog
from tools.sql.metadata import Column, ForeignKey, Table, TableId, TableWrite, Trigger
from tools.sql.session import Row
from tools.sql.tokens import POSTGRESQL_TOKEN_PATTERN, Statement, get_keyword, tokenize_sql

FOREIGN_KEY_ACTIONS = {"c": "cascade", "n": "set null", "d": "set default", "a": "no action", "r": "restrict"}
FUNCTION_CALL_PATTERN = re.compile(r'"((?:[^"]|""){1,63}+)"\(|\b(\w++)\(')


def load_table(fetch_rows: Callable[..., list[Row]], table_id: TableId) -> Table:
    [(oid, name, qualified_name, is_partitioned, unpredictable_reason, root_oid)] = fetch_rows(
        catalog.TABLE_QUERY, *table_id
    )
    column_rows = fetch_rows(catalog.COLUMNS_QUERY, oid)
    family_rows = fetch_rows(catalog.FAMILY_QUERY, root_oid)
    return Table(
        id=table_id,
        name=name,
        qualified_name=qualified_name,
        foreign_key_scope=qualified_name if is_partitioned else f"ONLY {qualified_name}",
        columns=[_build_column(*row[:5]) for row in column_rows],
        primary_key=[row[0] for row in sorted(column_rows, key=lambda row: row[5] or 0) if row[5]],
        row_id_columns=["tableoid", "ctid"],
        triggers=[Trigger(*row) for row in fetch_rows(catalog.TRIGGERS_QUERY, oid)],
        referencing_keys=[_build_foreign_key(row) for row in fetch_rows(catalog.FOREIGN_KEYS_QUERY, oid)],
        unpredictable_reason=unpredictable_reason,
        family_ids=frozenset(row[:2] for row in family_rows),
        ancestor_names=[row[0] for row in fetch_rows(catalog.ANCESTOR_NAMES_QUERY, oid)],
        partition_columns=_extract_names(" ".join({row[2] for row in family_rows if row[2] and is_partitioned})),
        is_readable=unpredictable_reason is None,
    )


def parse_plan(plan_json: str, statement: Statement) -> tuple[list[TableWrite], set[str]]:
    """Return the writes in `plan_json`, the output of EXPLAIN, and the names of the functions that it calls."""
    writes: list[TableWrite] = []
    function_names: set[str] = set()
    pending_values = [json.loads(plan_json)]
    while pending_values:
        match pending_values.pop():
            case str(text):
                function_names.update(
                    quoted_name.replace('""', '"') or name for quoted_name, name in FUNCTION_CALL_PATTERN.findall(text)
                )
            case list(values):
                pending_values += reversed(values)
            case dict(node):
                pending_values += reversed(node.values())
                if node.get("Node Type") == "ModifyTable":
                    actions = [node["Operation"].lower()] + ["update"] * (node.get("Conflict Resolution") == "UPDATE")
                    writes += [
                        TableWrite((node["Schema"], node["Relation Name"]), action)
                        for action in (_list_merge_actions(statement) if actions == ["merge"] else actions)
                    ]
    return writes, function_names


def _list_merge_actions(statement: Statement) -> list[str]:
    """List the actions of a MERGE, which its plan does not name. Any other action rolls the statement back."""
    tokens = statement.tokens
    keywords = {get_keyword(tokens, index + 1) for index, token in enumerate(tokens) if token.keyword == "then"}
    return [action for action in ("insert", "update", "delete") if action in keywords]


def _build_column(name: str, type_name: str, default: str | None, is_generated: bool, is_identity: bool) -> Column:
    source_columns = _extract_names(default if default and is_generated else "")
    return Column(name, type_name, default, is_generated, is_identity, source_columns)


def _build_foreign_key(row: Row) -> ForeignKey:
    on_delete, on_update, columns, referenced_columns, on_delete_columns, join_condition = row[4:]
    return ForeignKey(
        child_id=(row[0], row[1]),
        parent_id=(row[2], row[3]),
        columns=json.loads(columns),
        referenced_columns=json.loads(referenced_columns),
        on_delete=FOREIGN_KEY_ACTIONS[on_delete],
        on_update=FOREIGN_KEY_ACTIONS[on_update],
        on_delete_columns=json.loads(on_delete_columns or columns),
        join_condition=join_condition,
    )


def _extract_names(expression: str) -> frozenset[str]:
    return frozenset(token.name for token in tokenize_sql(expression, POSTGRESQL_TOKEN_PATTERN) if token.name)
