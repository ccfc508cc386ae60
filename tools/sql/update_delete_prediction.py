"""Prediction of the rows that an UPDATE or a DELETE changes."""

from tools.sql.metadata import Column
from tools.sql.prediction import UNSUPPORTED_SYNTAX_REASON, DeferredValue, Prediction, RowChange, ValueSource
from tools.sql.session import UnpredictableStatementError
from tools.sql.tokens import (
    get_keyword,
    get_keyword_index,
    is_parenthesized,
    quote_identifier,
    render_sql,
    split_tokens_on_commas,
)
from tools.sql.write_statements import READ_KEYWORDS


class UpdateDeletePrediction(Prediction):
    def build_row_id_query(self, extra_condition: str = "") -> str:
        """Build a query for the row ids of the matched rows, without the statement's WITH clause."""
        return self._build_matching_query(", ".join(self.qualify_columns(self.table.row_id_columns)), extra_condition)

    def build_key_change_query(self, key_columns: list[str]) -> tuple[str, bool]:
        """Build a query for the row ids of the rows whose `key_columns` change. Also return whether it is exact.

        If a new value is deferred, the query selects every matched row.
        """
        changed_names = self.table.get_changed_columns(self.assigned_columns).intersection(key_columns)
        value_sources = {column.name: source for column, source in self._assignments.items()}
        conditions = [
            self.session.build_change_condition(f"{self.alias}.{quote_identifier(name)}", source)
            for name in sorted(changed_names)
            if isinstance(source := value_sources[name], str)
        ]
        is_exact = len(conditions) == len(changed_names)
        return self.build_row_id_query(" OR ".join(conditions) if is_exact else ""), is_exact

    def _build_matching_query(self, select_list: str, extra_condition: str = "") -> str:
        write = self.write
        target_sql = f"{'ONLY ' * (write.modifier == 'only')}{self.table.qualified_name} {render_sql(write.alias)}"
        join_sql = f", {render_sql(write.joined_tables)}" if write.joined_tables else ""
        conditions = [f"({condition})" for condition in (render_sql(write.where), extra_condition) if condition]
        return f"SELECT {select_list} FROM {target_sql}{join_sql}" + (
            f" WHERE {' AND '.join(conditions)}" if conditions else ""
        )

    def qualify_columns(self, names: list[str]) -> list[str]:
        return [f"{self.alias}.{quote_identifier(name)}" for name in names]

    def _compute_changes(self) -> list[RowChange]:
        table, write = self.table, self.write
        if write.verb == "delete" and write.body:
            raise UnpredictableStatementError(UNSUPPORTED_SYNTAX_REASON)
        self._assignments = assignments = self._parse_assignments() if write.verb == "update" else {}
        expressions = {
            column: value_source for column, value_source in assignments.items() if isinstance(value_source, str)
        }
        row_id_columns = self.qualify_columns(table.row_id_columns)
        table_columns = self.qualify_columns([column.name for column in table.columns])
        order_by_sql = f" ORDER BY {', '.join(self.qualify_columns(table.primary_key))}" if table.primary_key else ""
        rows = self.fetch_rows(
            self._build_matching_query(", ".join([*row_id_columns, *table_columns, *expressions.values()]))
            + order_by_sql
        )
        # A join may match a row more than once, which matters only if the new values differ.
        rows = list(dict.fromkeys(rows))
        start_index, end_index = len(row_id_columns), len(row_id_columns) + len(table_columns)
        if len({row[:start_index] for row in rows}) < len(rows):
            raise UnpredictableStatementError(
                "its join gives one row several new values, of which the database picks any"
            )
        if not table.primary_key:
            rows.sort(key=lambda row: repr(row[start_index:]))
        if write.verb == "delete":
            return [(row[start_index:end_index], None) for row in rows]
        coerced_rows = (
            self.session.coerce_rows(list(expressions), [row[end_index:] for row in rows])
            if expressions
            else [()] * len(rows)
        )
        row_changes: list[RowChange] = []
        for row, new_values in zip(rows, coerced_rows, strict=True):
            new_row = (
                dict(zip(table.columns, row[start_index:end_index], strict=True))
                | assignments
                | dict(zip(expressions, new_values, strict=True))
            )
            row_changes.append((row[start_index:end_index], tuple(new_row.values())))
        return row_changes

    def _parse_assignments(self) -> dict[Column, ValueSource]:
        body_tokens = self.write.body
        if get_keyword(body_tokens, 0) != "set" or get_keyword_index(body_tokens, "limit") < len(body_tokens):
            raise UnpredictableStatementError(UNSUPPORTED_SYNTAX_REASON)
        assignments: dict[Column, ValueSource] = {}
        for assignment_tokens in split_tokens_on_commas(body_tokens[1:]):
            equals_index = get_keyword_index(assignment_tokens, "=")
            column_names, column_values = [assignment_tokens[:equals_index]], [assignment_tokens[equals_index + 1 :]]
            if (
                is_parenthesized(column_names[0])
                and is_parenthesized(column_values[0])
                and get_keyword(column_values[0], 1) not in (*READ_KEYWORDS, "with")
            ):
                column_names, column_values = (
                    split_tokens_on_commas(column_names[0][1:-1]),
                    split_tokens_on_commas(column_values[0][1:-1]),
                )
            for name_tokens, value_tokens in zip(column_names, column_values, strict=True):
                column = self._get_column(name_tokens)
                assignments[column] = self._build_value_source(column, value_tokens)
        self.assigned_columns = frozenset(column.name for column in assignments)
        return assignments | {column: DeferredValue("computed") for column in self.table.columns if column.is_generated}
