"""Reading table metadata from SQLite's pragmas, and a statement's writes from its authorizer's events.

No pragma reports conflict clauses, trigger events or the sources of generated columns, so these come from the DDL.
"""

from collections.abc import Callable
from itertools import groupby

from tools.sql.metadata import Column, ForeignKey, Table, TableId, TableWrite, Trigger
from tools.sql.session import Row
from tools.sql.tokens import (
    ASCII_LOWERCASE_TABLE,
    SQLITE_TOKEN_PATTERN,
    Tokens,
    get_keyword,
    get_keyword_index,
    quote_identifier,
    split_tokens_on_commas,
    tokenize_sql,
)

RowFetcher = Callable[..., list[Row]]
# (table name, action, updated column)
WriteEvent = tuple[str, str, str | None]


def load_table(fetch_rows: RowFetcher, table_id: TableId) -> Table:
    name = table_id[1]
    [(table_type, is_without_rowid, is_strict)] = fetch_rows(
        "SELECT type, wr, strict FROM pragma_table_list(?) WHERE schema = 'main'", name
    ) or [("virtual", False, False)]
    is_plain = table_type == "table" and not name.startswith("sqlite_")
    definition = _tokenize_definition(fetch_rows, "table", name) if is_plain else []
    column_rows = fetch_rows("SELECT name, type, dflt_value, hidden, pk FROM pragma_table_xinfo(?)", name)
    names_by_folded_name = {_fold_case(row[0]): row[0] for row in column_rows}
    primary_key = [row[0] for row in sorted(column_rows, key=lambda row: row[4]) if row[4]]
    # A primary key without an index is an alias of the rowid.
    primary_key_indexes = fetch_rows("SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", name)
    column_definitions = split_tokens_on_commas(
        definition[get_keyword_index(definition, "(") + 1 : get_keyword_index(definition, ")")]
    )
    columns = [
        Column(
            column_name,
            "" if is_strict and column_type.upper() == "ANY" else column_type,
            default,
            hidden_code > 1,
            key_position > 0 and not primary_key_indexes,
            _extract_source_columns(column_definitions[index] if hidden_code > 1 else [], names_by_folded_name),
        )
        for index, (column_name, column_type, default, hidden_code, key_position) in enumerate(column_rows)
    ]
    row_id_names = [alias for alias in ("_rowid_", "rowid", "oid") if alias not in names_by_folded_name]
    unpredictable_reason = None
    if not is_plain or not row_id_names:
        unpredictable_reason = "is not a plain table"
    elif _has_conflict_clause(definition, "replace", "ignore"):
        unpredictable_reason = "replaces or ignores rows that conflict"
    return Table(
        id=table_id,
        name=name,
        qualified_name=f"main.{quote_identifier(name)}",
        foreign_key_scope=f"main.{quote_identifier(name)}",
        columns=columns,
        primary_key=primary_key,
        row_id_columns=primary_key if is_without_rowid else row_id_names[:1],
        triggers=_list_triggers(fetch_rows, name),
        referencing_keys=_list_referencing_keys(fetch_rows, table_id, primary_key, names_by_folded_name),
        unpredictable_reason=unpredictable_reason,
        family_ids=frozenset([table_id]),
        is_view=table_type == "view",
        has_change_counts=is_plain or table_type == "view",
    )


def resolve_writes(
    fetch_rows: RowFetcher,
    get_table: Callable[[TableId], Table],
    events: list[WriteEvent],
    trigger_name: str | None,
    is_replace: bool,
) -> list[TableWrite]:
    """Group the `events` of one statement or trigger into writes, and add the deletes that REPLACE can cause."""
    if trigger_name and events:
        tokens = _tokenize_definition(fetch_rows, "trigger", trigger_name)
        is_replace |= any(
            token.keyword == "replace" and get_keyword(tokens, index + 1) != "(" for index, token in enumerate(tokens)
        )
    writes = []
    for name, action in dict.fromkeys(event[:2] for event in events):
        table = get_table(("main", name))
        column_names = {event[2] or "" for event in events if event[:2] == (name, "update")}
        if "ROWID" in column_names:
            column_names.update(column.name for column in table.columns if column.is_auto_increment)
        writes.append(TableWrite(table.id, action, frozenset(column_names) if action == "update" else None))
        if is_replace or _has_conflict_clause(_tokenize_definition(fetch_rows, "table", name), "replace"):
            writes.append(TableWrite(table.id, "delete"))
    return list(dict.fromkeys(writes))


def _tokenize_definition(fetch_rows: RowFetcher, object_type: str, name: str) -> Tokens:
    rows = fetch_rows("SELECT sql FROM sqlite_master WHERE type = ? AND name = ?", object_type, name)
    return tokenize_sql(rows[0][0], SQLITE_TOKEN_PATTERN) if rows else []


def _has_conflict_clause(definition: Tokens, *resolutions: str) -> bool:
    return any(
        token.keyword == "conflict" and get_keyword(definition, index + 1) in resolutions
        for index, token in enumerate(definition)
    )


def _extract_source_columns(column_definition: Tokens, names_by_folded_name: dict[str, str]) -> frozenset[str]:
    expression = column_definition[get_keyword_index(column_definition, "as") + 1 :]
    return frozenset(filter(None, (names_by_folded_name.get(_fold_case(token.name)) for token in expression)))


def _list_triggers(fetch_rows: RowFetcher, table_name: str) -> list[Trigger]:
    query = "SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE ORDER BY 1"
    triggers = []
    for name, definition in fetch_rows(query, table_name):
        keywords = [token.keyword for token in tokenize_sql(definition, SQLITE_TOKEN_PATTERN)]
        index = next(index for index, keyword in enumerate(keywords) if keyword in ("insert", "update", "delete"))
        triggers.append(Trigger(name, keywords[index], is_before=keywords[index - 1] != "after"))
    return triggers


def _list_referencing_keys(
    fetch_rows: RowFetcher, table_id: TableId, primary_key: list[str], names_by_folded_name: dict[str, str]
) -> list[ForeignKey]:
    rows = fetch_rows(
        """SELECT m.name, f.id, lower(f.on_delete), lower(f.on_update), f."from", f."to"
        FROM sqlite_master m, pragma_foreign_key_list(m.name) f
        WHERE m.type = 'table' AND f."table" = ? COLLATE NOCASE ORDER BY m.name, f.id, f.seq""",
        table_id[1],
    )
    referencing_keys = []
    for (child_name, _, on_delete, on_update), row_group in groupby(rows, lambda row: row[:4]):
        columns, parent_columns = map(list, zip(*(row[4:] for row in row_group), strict=True))
        referenced_columns = [
            names_by_folded_name.get(_fold_case(name), name)
            for name in (parent_columns if all(parent_columns) else primary_key)
        ]
        # The left operand determines the collation, and a foreign key uses the parent's.
        join_condition = " AND ".join(
            f"sayso_parent.{quote_identifier(parent_column)} = sayso_child.{quote_identifier(child_column)}"
            for parent_column, child_column in zip(referenced_columns, columns, strict=False)
        )
        referencing_keys.append(
            ForeignKey(
                ("main", child_name),
                table_id,
                columns,
                referenced_columns,
                on_delete,
                on_update,
                columns,
                join_condition,
            )
        )
    return referencing_keys


def _fold_case(name: str) -> str:
    return name.translate(ASCII_LOWERCASE_TABLE)
