"""Hot-path ORM queries that are compiled to SQL once.

Building a queryset's SQL costs several times more than executing it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from django.db import models
from django.db.backends.utils import CursorWrapper
lazy import psycopg

from approvals.db.connections import acquire_connection


class QueryParameter(models.Expression):
    """A named placeholder whose value is bound when a CompiledQuery executes."""

    def __init__(self, name: str, field: models.Field[Any, Any]) -> None:
        super().__init__(output_field=field)
        self.name = name

    def as_sql(self, compiler: object, connection: object) -> tuple[str, Any]:
        return "%s", [self]


class CompiledQuery:
    def __init__(self, build_queryset: Callable[[], models.QuerySet[Any, Any]]) -> None:
        """Store `build_queryset`, which returns a `values_list` queryset with a QueryParameter for each variable."""
        self.build_queryset = build_queryset
        self._compilation_result: tuple[str, list[QueryParameter], Any, Any] | None = None

    def __call__(self, **parameter_values: object) -> list[Sequence[Any]]:
        with acquire_connection() as connection:
            sql, placeholders, compiler, converters = self._compilation_result = (
                self._compilation_result or self._compile_sql(connection)
            )
            parameters = [
                placeholder.output_field.get_db_prep_value(parameter_values[placeholder.name], connection)
                for placeholder in placeholders
            ]
            rows = execute_prepared_statement(connection, sql, parameters)
            return list(compiler.apply_converters(rows, converters)) if converters else rows

    def _compile_sql(self, connection: Any) -> tuple[str, list[QueryParameter], Any, Any]:
        compiler = self.build_queryset().query.get_compiler(connection=connection)
        sql, parameters = compiler.as_sql()
        # Inline the constants; otherwise a prepared plan could not use the partial indexes.
        quote_value = connection.schema_editor().quote_value
        sql %= tuple(
            "%s" if isinstance(value, QueryParameter) else quote_value(value).replace("%", "%%") for value in parameters
        )
        placeholders = [value for value in parameters if isinstance(value, QueryParameter)]
        return sql, placeholders, compiler, compiler.get_converters([column for column, *_ in compiler.select])


def execute_prepared_statement(connection: Any, sql: str, parameters: Sequence[object]) -> list[Sequence[Any]]:
    if connection.vendor == "postgresql":
        # Django's cursor binds parameters client-side, so PostgreSQL would replan every statement.
        connection.ensure_connection()
        with connection.wrap_database_errors:
            cursor = CursorWrapper(psycopg.Cursor(connection.connection), connection)
    else:
        cursor = connection.cursor()
    with cursor:
        cursor.execute(sql, parameters)  # type: ignore[arg-type]
        return cursor.fetchall()


def list_column_names(model: type[models.Model]) -> list[str]:
    return [field.attname for field in model._meta.concrete_fields]


def build_instance_from_row[M: models.Model](model: type[M], row: Sequence[Any]) -> M:
    """Return a `model` instance from `row`, whose values are in the order of `list_column_names(model)`."""
    return model.from_db("default", (), row)
