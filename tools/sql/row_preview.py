"""The preview of a write's rows: the key, the changed columns, and a few columns that identify each row.

A preview is stored and indexed permanently, so the other columns are covered only by a keyed digest.
"""

import re
from collections.abc import Iterable

from tools import previews
from tools.previews import Preview
from tools.sql import limits
from tools.sql.metadata import Table
from tools.sql.prediction import DeferredValue, Prediction, RowChange
from tools.sql.queries import convert_to_json_value
from tools.sql.side_effects import format_row_count
from tools.sql.tokens import render_sql_with_values

VERB_PHRASES = {"insert": "added to", "update": "updated in", "delete": "deleted from"}
MAX_UNCHANGED_VALUE_CHARACTERS = 200
MAX_LABEL_COLUMNS = 4
# The patterns match names in snake case. Labels are an allowlist, in order of preference.
LABEL_PATTERNS = [
    re.compile(r"(.*_)?((user|first|last|full|nick|file)?name|e?_?mail(_address)?|title|subject|label|slug|sku)|login"),
    re.compile(r"(.*_)?(amount|total|price|cents|currency|quantity|status)|description|reference"),
    re.compile(r"(customer|user|account|owner|order|invoice|product|item)(_id|_number|_no)?"),
    re.compile(r"date|created(_at|_on)?"),
]
CREDENTIAL_PATTERN = re.compile(
    r"passw(or)?d|passphrase|passcode|secret|credential|(token|hash|apikey)(e?s)?(_|$)"
    r"|(^|_)(pass|pwd?|pin|salt|digest|[th]?otp|mfa|2fa|cvv|cvc|jwt|cookie|nonce|bearer|encrypted|authorization)s?(_|$)"
    r"|(api|access|private|session|signing|encryption|license|auth)_?keys?(_|$)|(^|_)session(s?$|_?id|_data)"
    r"|(recovery|backup|reset|verification|confirmation|security|access|auth)_(code|answer)|card_(number|no)"
)
# Columns about a credential, such as password_changed_at.
CREDENTIAL_METADATA_PATTERN = re.compile(r"(is|has)_.*|.*_(at|on|date|time|count|type|attempts|enabled|required)")
# Columns that contain the credential if their table is named after one, such as api_tokens.key.
GENERIC_VALUE_PATTERN = re.compile(r"s?id|key|value|code|data")


def build_rows_preview(prediction: Prediction, database: str, call_id: str) -> Preview:
    row_changes, table = prediction.changes, prediction.table
    formatter = RowFormatter(prediction)
    rows, remaining_characters = [], limits.MAX_PREVIEW_CHARACTERS
    for row_change in row_changes[: limits.MAX_PREVIEW_ROWS]:
        rows.append(formatter.format_row_change(row_change))
        if (remaining_characters := remaining_characters - len(repr(rows[-1]))) < 0:
            break
    preview = Preview()
    if len(rows) < len(row_changes):
        preview += previews.warning(f"Only the first {len(rows):,} of {format_row_count(len(row_changes))} are listed.")
    verb_phrase = VERB_PHRASES[prediction.write.verb]
    title = f"{format_row_count(len(row_changes))} will be {verb_phrase} {table.name} in {database}"
    preview += previews.changes(list(formatter.column_indexes), rows, title)
    if rows and (omitted_count := len(table.columns) - len(formatter.column_indexes)):
        preview += previews.text(f"{omitted_count:,} other column{' is' if omitted_count == 1 else 's are'} not shown.")
    if any(
        isinstance(new_row[index], DeferredValue)
        for _, new_row in row_changes
        if new_row
        for index in formatter.column_indexes.values()
    ):
        preview += previews.text("A value in ‹ › is settled when the statement runs.")
    # The key prevents testing guesses of an omitted value offline, and `call_id` prevents it with other previews.
    digest_input = ascii((call_id, render_sql_with_values(prediction.statement.tokens), row_changes))
    return preview + previews.facts(rows_digest=previews.compute_keyed_digest(digest_input))


class RowFormatter:
    """Selects the displayed columns of a prediction, and masks the credentials among them."""

    def __init__(self, prediction: Prediction) -> None:
        table = prediction.table
        names = [column.name for column in table.columns]
        self.credential_names = {name for name in names if _is_credential_name(name)}
        is_credential_table = _is_credential_name(table.id[1])
        self.generic_names = {
            name for name in names if is_credential_table and GENERIC_VALUE_PATTERN.fullmatch(_normalize_name(name))
        }
        self.changed_names = table.get_changed_columns(prediction.assigned_columns)
        displayed_names = set(names) if prediction.write.verb == "insert" else {*table.primary_key, *self.changed_names}
        displayed_names.update(
            _select_label_columns(table, displayed_names, self.credential_names | self.generic_names)
        )
        self.column_indexes = {name: index for index, name in enumerate(names) if name in displayed_names}
        # These values are in the call's arguments already.
        self.literal_values = {
            str(token.value) if token.kind == "bound" else token.text.removeprefix("'").removesuffix("'")
            for token in prediction.statement.tokens
            if token.kind in ("bound", "string", "number")
        }

    def format_row_change(self, row_change: RowChange) -> RowChange:
        old_row, new_row = row_change
        cells = [
            self._format_cell(name, old_row[index] if old_row else None, (new_row or old_row or ())[index])
            for name, index in self.column_indexes.items()
        ]
        return tuple(old for old, _ in cells) if old_row else None, tuple(new for _, new in cells) if new_row else None

    def _format_cell(self, name: str, old_value: object, new_value: object) -> tuple[object, object]:
        """Format a value before and after. A long value is truncated only if it is unchanged or deleted."""
        old_cell = "‹hidden›" if self._is_credential(name, old_value) else convert_to_json_value(old_value)
        if name not in self.changed_names and repr(old_value) == repr(new_value):
            return (_truncate_value(old_cell),) * 2
        if isinstance(new_value, DeferredValue):
            return old_cell, f"‹{new_value.description}›"
        if self._is_credential(name, new_value) and str(new_value) not in self.literal_values:
            return old_cell, "‹hidden›" if old_value is None else "‹new hidden value›"
        new_cell = convert_to_json_value(new_value)
        return (_truncate_value(old_cell),) * 2 if repr(old_cell) == repr(new_cell) else (old_cell, new_cell)

    def _is_credential(self, name: str, value: object) -> bool:
        if name in self.generic_names:
            return isinstance(value, str | bytes) or (value is not None and name.lower() != "id")
        return name in self.credential_names and value is not None and not isinstance(value, bool)


def _select_label_columns(table: Table, displayed_names: set[str], excluded_names: set[str]) -> Iterable[str]:
    """Select the further columns by which a reviewer can recognize a row."""
    names = [column.name for column in table.columns if column.name not in excluded_names]
    label_names = [name for pattern in LABEL_PATTERNS for name in names if pattern.fullmatch(_normalize_name(name))]
    if not label_names and not table.primary_key:
        label_names = names
    return [name for name in dict.fromkeys(label_names) if name not in displayed_names][:MAX_LABEL_COLUMNS]


def _is_credential_name(name: str) -> bool:
    normalized_name = _normalize_name(name)
    return bool(CREDENTIAL_PATTERN.search(normalized_name)) and not CREDENTIAL_METADATA_PATTERN.fullmatch(
        normalized_name
    )


def _normalize_name(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W+", "_", name).lower()


def _truncate_value(value: object) -> object:
    if isinstance(value, str) and len(value) > MAX_UNCHANGED_VALUE_CHARACTERS:
        return f"{value[:MAX_UNCHANGED_VALUE_CHARACTERS]}… ({len(value):,} characters)"
    return value
