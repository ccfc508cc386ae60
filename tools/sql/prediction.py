"""The base class for predicting, with reads only, the rows that a statement will change."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from tools.sql import limits
from tools.sql.metadata import Column, Table
from tools.sql.session import DatabaseSession, InvalidStatementError, Row, UnpredictableStatementError
from tools.sql.tokens import (
    Statement,
    Tokens,
    get_called_functions,
    get_keyword,
    get_keyword_index,
    quote_identifier,
    render_sql,
    render_sql_with_values,
    tokenize_sql,
)
from tools.sql.volatility import is_random_expression, is_volatile_expression
from tools.sql.write_statements import WriteStatement

RowChange = tuple[Row | None, Row | None]
UNSUPPORTED_SYNTAX_REASON = "its form is not one that can be turned into a query"
ROW_LOCK_KEYWORDS = ("update", "share", "no", "key")
VOLATILE_REASON = "it depends on chance or on the moment at which it runs"


@dataclass(frozen=True)
class DeferredValue:
    """A placeholder for a value that is known only at execution, such as the current time."""

    description: str


# The source of a new value: an SQL expression to evaluate in the preview, or a `DeferredValue` placeholder.
ValueSource = str | DeferredValue


class Prediction(ABC):
    """The predicted rows of a write. `changes` lists each row as (before, after), in a deterministic order.

    The constructor raises UnpredictableStatementError if the rows cannot be predicted.
    """

    def __init__(self, session: DatabaseSession, statement: Statement, write: WriteStatement, table: Table) -> None:
        self.session, self.statement, self.write, self.table = session, statement, write, table
        self.alias = render_sql(write.alias) or quote_identifier(table.id[1])
        self.assigned_columns: frozenset[str] = frozenset()
        if any(get_keyword_index(clause, "limit") < len(clause) for clause in (write.where, write.joined_tables)):
            raise UnpredictableStatementError("LIMIT leaves the choice of rows to the database")
        tokens = statement.tokens
        if any(
            token.keyword == "for" and get_keyword(tokens, index + 1) in ROW_LOCK_KEYWORDS
            for index, token in enumerate(tokens)
        ):
            raise UnpredictableStatementError("it chooses its rows under locks, which a preview cannot take")
        # The current time may filter rows, which are checked again, but must not reach values through a CTE or join.
        source_tokens = [*write.ctes, *write.joined_tables]
        if is_random_expression([*source_tokens, *write.where]) or (
            write.verb != "delete" and is_volatile_expression(source_tokens)
        ):
            raise UnpredictableStatementError(VOLATILE_REASON)
        try:
            self.changes = self._compute_changes()
        except InvalidStatementError:
            # The statement itself compiled, so the error is in the derived query.
            raise UnpredictableStatementError(UNSUPPORTED_SYNTAX_REASON) from None

    def fetch_rows(self, query: str) -> list[Row]:
        result_set = self.session.execute_query(
            self.statement, f"{render_sql(self.write.ctes)} {query}", limits.MAX_PREDICTED_ROWS
        )
        if result_set.has_more:
            [(row_count,)] = self.fetch_rows(f"SELECT count(*) FROM ({query}) AS counted")
            raise UnpredictableStatementError(f"its {row_count:,} rows are too many, or too large, to check one by one")
        return result_set.rows

    @abstractmethod
    def _compute_changes(self) -> list[RowChange]: ...

    def _get_column(self, name_tokens: Tokens) -> Column:
        if len(name_tokens) != 1 or not (column := self.session.find_column(self.table, name_tokens[0].name)):
            raise UnpredictableStatementError(UNSUPPORTED_SYNTAX_REASON)
        return column

    def _build_value_source(self, column: Column, value_tokens: Tokens) -> ValueSource:
        if len(value_tokens) == 1 and value_tokens[0].keyword == "default":
            return self._build_default_source(column)
        if is_volatile_expression(
            value_tokens,
            is_temporal=self.session.product_name == "PostgreSQL" and column.type.startswith(("time", "date")),
        ):
            return DeferredValue(render_sql_with_values(value_tokens))
        return self.session.build_cast(render_sql(value_tokens), column)

    def _build_default_source(self, column: Column) -> ValueSource:
        if column.is_generated:
            return DeferredValue("computed")
        if column.is_auto_increment or (column.default or "").startswith("nextval("):
            return DeferredValue("next number")
        default_tokens = tokenize_sql(column.default or "NULL", self.session.token_pattern)
        # `validate_access` has not checked the functions in a column default, so they are not called.
        return (
            DeferredValue(render_sql(default_tokens))
            if get_called_functions(default_tokens)
            else self._build_value_source(column, default_tokens)
        )
