"""Bulk insertion of rows without the cost of creating model instances."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any
from uuid import UUID

from django.db import connection, models


def insert_rows(model: type[models.Model], column_names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Insert `rows` into the table of `model`. Each row lists its values in the order of `column_names`."""
    table_and_columns = f"{model._meta.db_table} ({', '.join(map(connection.ops.quote_name, column_names))})"
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if connection.vendor == "postgresql":
            with cursor.copy(f"COPY {table_and_columns} FROM STDIN") as copy_writer:
                for row in rows:
                    copy_writer.write_row(row)
        else:
            cursor.executemany(
                f"INSERT INTO {table_and_columns} VALUES ({', '.join(['%s'] * len(column_names))})",
                _adapt_rows_for_sqlite(rows),
            )


def _adapt_rows_for_sqlite(rows: Iterable[Sequence[Any]]) -> list[list[Any]]:
    adapters: dict[type, Any] = {UUID: attrgetter("hex"), datetime: connection.ops.adapt_datetimefield_value}
    return [[adapters[type(value)](value) if type(value) in adapters else value for value in row] for row in rows]
