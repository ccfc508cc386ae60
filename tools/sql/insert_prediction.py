"""Prediction of the rows that an INSERT adds."""

from tools.sql.metadata import Column
from tools.sql.prediction import VOLATILE_REASON, DeferredValue, Prediction, RowChange, ValueSource
from tools.sql.session import Row, UnpredictableStatementError
from tools.sql.tokens import (
    Tokens,
    get_keyword,
    get_keyword_index,
    is_parenthesized,
    render_sql,
    split_tokens_on_commas,
)
from tools.sql.volatility import is_random_expression, is_volatile_expression
from tools.sql.write_statements import READ_KEYWORDS


class InsertPrediction(Prediction):
    def _compute_changes(self) -> list[RowChange]:
        body_tokens, columns = self.write.body, self.table.columns
        if get_keyword(body_tokens, 0) == "(" and get_keyword(body_tokens, 1) not in (*READ_KEYWORDS, "with", "("):
            end_index = get_keyword_index(body_tokens, ")")
            columns = [
                self._get_column(name_tokens) for name_tokens in split_tokens_on_commas(body_tokens[1:end_index])
            ]
            body_tokens = body_tokens[end_index + 1 :]
        elif self.session.product_name == "SQLite":
            columns = [column for column in columns if not column.is_generated]
        if get_keyword(body_tokens, 0) == "default":
            rows = self._predict_values_rows(columns, [[]])
        elif get_keyword(body_tokens, 0) == "values" and all(
            map(is_parenthesized, value_lists := split_tokens_on_commas(body_tokens[1:]))
        ):
            rows = self._predict_values_rows(columns, [split_tokens_on_commas(row[1:-1]) for row in value_lists])
        else:
            rows = self._predict_select_rows(columns, body_tokens)
        # SQLite assigns the next rowid to a row whose key is NULL.
        auto_increment_flags = [column.is_auto_increment for column in self.table.columns]
        return [
            (
                None,
                tuple(
                    DeferredValue("next number") if is_auto_increment and value is None else value
                    for is_auto_increment, value in zip(auto_increment_flags, row, strict=True)
                ),
            )
            for row in rows
        ]

    def _predict_values_rows(self, columns: list[Column], value_lists: list[list[Tokens]]) -> list[Row]:
        default_sources = self._build_default_sources()
        source_rows = [
            default_sources
            | {
                column: self._build_value_source(column, value_tokens)
                for column, value_tokens in zip(columns, value_list, strict=False)
            }
            for value_list in value_lists
        ]
        result_rows = self.fetch_rows(
            "VALUES " + ", ".join(f"({self._render_select_list(source_row)})" for source_row in source_rows)
        )
        return self._merge_deferred_values(source_rows, result_rows)

    def _predict_select_rows(self, columns: list[Column], query: Tokens) -> list[Row]:
        # The current time is allowed in the select list of a plain SELECT, where it fills one column, and in WHERE.
        end_index, where_index = get_keyword_index(query, "from", "where"), get_keyword_index(query, "where")
        select_item_tokens = split_tokens_on_commas(query[1:end_index]) if get_keyword(query, 0) == "select" else []
        is_plain_select = select_item_tokens and get_keyword_index(query, "union", "intersect", "except") == len(query)
        is_plain_select = is_plain_select and not any(
            get_keyword(item_tokens, len(item_tokens) - 1) == "*" for item_tokens in select_item_tokens
        )
        if is_random_expression(query[end_index:]) or is_volatile_expression(
            query[end_index:where_index] if is_plain_select else query
        ):
            raise UnpredictableStatementError(VOLATILE_REASON)
        value_sources: dict[Column, ValueSource] = {
            column: self.session.build_cast(f"c{index}", column) for index, column in enumerate(columns)
        }
        if is_plain_select:
            value_sources = dict(list(value_sources.items())[: len(select_item_tokens)])
            deferred_sources = {
                column: value_source
                for column, item_tokens in zip(columns, select_item_tokens, strict=False)
                if isinstance(value_source := self._build_value_source(column, item_tokens), DeferredValue)
            }
            select_expressions = [
                "NULL" if column in deferred_sources else render_sql(item_tokens)
                for column, item_tokens in zip(columns, select_item_tokens, strict=False)
            ]
            if deferred_sources and (
                get_keyword(query, 1) == "distinct" or get_keyword_index(query, "group", "order") < len(query)
            ):
                raise UnpredictableStatementError(VOLATILE_REASON)
            value_sources |= deferred_sources
            sql = f"SELECT {', '.join(select_expressions)} {render_sql(query[end_index:])}"
        else:
            sql = render_sql(query)
        source_row = self._build_default_sources() | value_sources
        column_aliases = ", ".join(f"c{index}" for index in range(len(value_sources)))
        result_rows = self.fetch_rows(
            f"SELECT * FROM (WITH sayso_new({column_aliases}) AS ({sql}) "
            f"SELECT {self._render_select_list(source_row)} FROM sayso_new) AS added"
        )
        return self._merge_deferred_values([source_row] * len(result_rows), sorted(result_rows, key=_build_sort_key))

    def _build_default_sources(self) -> dict[Column, ValueSource]:
        return {column: self._build_default_source(column) for column in self.table.columns}

    def _render_select_list(self, source_row: dict[Column, ValueSource]) -> str:
        return ", ".join(source if isinstance(source, str) else "NULL" for source in source_row.values())

    def _merge_deferred_values(self, source_rows: list[dict[Column, ValueSource]], result_rows: list[Row]) -> list[Row]:
        return [
            tuple(
                source if isinstance(source, DeferredValue) else value
                for source, value in zip(source_row.values(), coerced_row, strict=True)
            )
            for source_row, coerced_row in zip(
                source_rows, self.session.coerce_rows(self.table.columns, result_rows), strict=True
            )
        ]


def _build_sort_key(row: Row) -> list[tuple[float, str]]:
    return [(value if isinstance(value, int | float) else 0, repr(value)) for value in row]
