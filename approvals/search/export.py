"""Streaming export of filtered runs or calls as CSV or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import reduce
from operator import add
from typing import Any, Literal

import orjson
from django.db.models import Case, F, Func, IntegerField, TextField, Value, When
from django.http import StreamingHttpResponse
from django.utils import timezone
from django.utils.http import content_disposition_header

from approvals.audit.actor import Actor
from approvals.audit.events import record_site_event
from approvals.models.json_text import dump_json, normalize_json, parse_stored_json
from approvals.search.filters import Filters
from approvals.search.paging import ResultSet
from tools.results import sanitize_text

ExportFormat = Literal["csv", "jsonl"]
Rows = Sequence[Sequence[Any]]
CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}
# Excel overflows a longer cell into the next row.
MAX_CELL_CHARACTERS = 32_000
# A spreadsheet's delimiter depends on the locale, so a cell may also start after a semicolon, a tab or a newline.
FORMULA_START_PATTERN = re.compile(
    r"(?:\A|(?<=[;\t\r\n]))(?=[\s\ufeff\"]{0,100}[-=+@\uff1d\uff0b\uff0d\uff20])|\A(?=\s)"
)
# For a fast path: the characters at which `FORMULA_START_PATTERN` can match at the start of printable text.
FORMULA_START_CHARACTERS = frozenset('-=+@\uff1d\uff0b\uff0d\uff20 "')
_encode_unescaped_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

# Column name, as in the API -> model field. A field whose name ends in `_json` contains JSON.
COLUMNS = {
    "calls": {
        "id": "id",
        "run": "run_id",
        "created_at": "created_at",
        "agent": "agent_name",
        "submitter": "run__submitter_name",
        "tool": "tool",
        "status": "status",
        "gated": "gated",
        "input": "input_json",
        "original_input": "original_json",
        "preview": "preview_json",
        "digest": "digest",
        **{name: name for name in ("decider", "decided_by", "decided_at", "comment", "finished_at")},
        "result": "result_json",
    },
    "runs": {
        "id": "id",
        "created_at": "created_at",
        "submitter": "submitter_name",
        "agent": "agent_name",
        **{name: name for name in ("model", "title", "status", "reason", "answer", "flag", "ended_at")},
        "turns": "turn",
        "tokens": "tokens",
        "cost": "cost_micros",
    },
}


def stream_export(filters: Filters, export_format: ExportFormat, *, actor: Actor) -> Iterator[bytes]:
    """Record an export event, then stream the rows that match `filters` in `export_format`, oldest first.

    Includes only rows visible to `actor`. Raises `IndexNotReadyError`.
    """
    result_set, columns = filters.build_result_set(actor.person), COLUMNS[filters.name]
    zone_parameters = {"zone": timezone.get_current_timezone_name()} if filters.since or filters.until else {}
    record_site_event(
        "list.exported",
        actor=actor,
        name=filters.name,
        after={"format": export_format, **zone_parameters, **filters.to_query_parameters()},
    )
    return (_stream_csv if export_format == "csv" else _stream_json_lines)(
        columns, _iterate_row_batches(result_set, list(columns.values()))
    )


def build_download_response(filters: Filters, export_format: ExportFormat, *, actor: Actor) -> StreamingHttpResponse:
    disposition = content_disposition_header(True, f"sayso-{filters.name}-{timezone.localdate()}.{export_format}")
    headers = {"Content-Type": CONTENT_TYPES[export_format], "Content-Disposition": str(disposition)}
    return StreamingHttpResponse(stream_export(filters, export_format, actor=actor), headers=headers)


class IsoTimestamp(Func):
    """SQL expression that formats a timestamp as ISO 8601. Doing so in Python would take a third of the export time."""

    template = "replace(%(expressions)s, ' ', 'T') || '+00:00'"
    output_field = TextField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        return self.as_sql(compiler, connection, template="to_json(%(expressions)s) #>> '{}'")


class TextSize(Func):
    """SQL expression for the size of a text column. PostgreSQL gets `octet_length` without reading the value."""

    function = "length"
    output_field = IntegerField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        return self.as_sql(compiler, connection, function="octet_length")


def _build_select_expression(field: str) -> Any:
    if field == "preview_json":  # `Call.is_preview_hidden`, in SQL
        return Case(When(status="denied", then=Value("")), default=F(field), output_field=TextField())
    return IsoTimestamp(field) if field.endswith("_at") else field


def _iterate_row_batches(result_set: ResultSet, fields: list[str]) -> Iterator[Rows]:
    select_expressions = [_build_select_expression(field) for field in fields]
    size_expression = reduce(
        add, [TextSize(field) for field in fields if field.endswith("_json") or field in ("answer", "reason")]
    )
    for batch in result_set.iterate_row_batches(size_expression):
        yield list(batch.values_list(*select_expressions))


def _convert_rows(rows: Rows, converters: Sequence[Callable[[Any], Any] | None]) -> Iterable[Sequence[Any]]:
    column_pairs = zip(converters, zip(*rows, strict=True), strict=False)
    return zip(*(map(converter, values) if converter else values for converter, values in column_pairs), strict=True)


def _stream_json_lines(columns: dict[str, str], batches: Iterable[Rows]) -> Iterator[bytes]:
    converters = [
        _build_json_fragment if field.endswith("_json") else format_dollars if field == "cost_micros" else None
        for field in columns.values()
    ]
    for rows in batches:
        records = (dict(zip(columns, row, strict=True)) for row in _convert_rows(rows, converters))
        yield b"".join([orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in records])


def _stream_csv(columns: dict[str, str], batches: Iterable[Rows]) -> Iterator[bytes]:
    converters = [_find_cell_converter(field) for field in columns.values()]
    # Without a byte order mark, Excel decodes UTF-8 with the local code page.
    yield (",".join(columns) + "\r\n").encode("utf-8-sig")
    for rows in batches:
        csv.writer(buffer := io.StringIO()).writerows(_convert_rows(rows, converters))
        yield buffer.getvalue().encode()


def _find_cell_converter(field: str) -> Callable[[Any], Any] | None:
    if field.endswith("_json"):
        return _format_json_cell
    if field == "cost_micros":
        return lambda micros: format_dollars(micros) or "unknown"
    return (
        None
        if field.endswith("_at") or field in ("id", "run_id", "gated", "status", "digest", "decider", "turn", "tokens")
        else format_text_cell
    )


def _build_json_fragment(raw_json: str) -> orjson.Fragment:
    return orjson.Fragment(_get_exportable_json(raw_json))


def _get_exportable_json(raw_json: str) -> str:
    """Return `raw_json` as one line of JSON or, if it is malformed, an object that marks it as damaged."""
    try:
        parse_stored_json(raw_json)
    except ValueError:
        return dump_json({"(damaged)": str(raw_json)})
    return normalize_json(raw_json)


def format_dollars(micros: int | None) -> str | None:
    return None if micros is None else f"{Decimal(micros).scaleb(-6):f}"


def _format_json_cell(text: str) -> str:
    """Return a CSV cell for the JSON `text`: a string unquoted, any other value as JSON without Unicode escapes."""
    if not text:
        return ""
    if (text := _get_exportable_json(text)).startswith('"'):
        text = sanitize_text(json.loads(text))
    elif "\\u" in text:
        text = sanitize_text(_encode_unescaped_json(json.loads(text)))
    return format_text_cell(text)


def format_text_cell(text: str) -> str:
    if len(text) > MAX_CELL_CHARACTERS:
        text = f"{text[:MAX_CELL_CHARACTERS]} [Cut from {len(text):,} characters. JSON Lines has them all.]"
    if text[:1] in FORMULA_START_CHARACTERS or ";" in text or not text.isprintable():
        return FORMULA_START_PATTERN.sub("'", text)
    return text
