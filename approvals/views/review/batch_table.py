"""The table of one tool's calls in a batch, with a column for each argument."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

from django.utils.safestring import SafeString

from approvals.models import Call
from approvals.rules.schemas import NUMBER_PATTERN
from approvals.views.display import summaries
from approvals.views.display.values import MAX_CELL_CHARACTERS, render_fields, render_value

AMOUNT_NAME_PATTERN = re.compile(
    "amount|total|price|cost|fee|cents|credit|quantity|qty|(^|_)(sum|value)($|_)", re.IGNORECASE
)
IDENTIFIER_NAME_PATTERN = re.compile("(_id|Id|_number|_code)$")
MAX_DIGITS = 30
# Further arguments share one column, because calls with distinct argument names would need quadratically many cells.
MAX_ARGUMENT_COLUMNS = 40


class BatchTable:
    def __init__(self, tool: str, calls: Sequence[Call], duplicate_counts: Counter[str]) -> None:
        self.tool, self.calls, self.duplicate_counts = tool, calls, duplicate_counts
        all_names = list(dict.fromkeys(argument_name for call in calls for argument_name in call.input))
        self.argument_names, self.overflow_names = (
            all_names[:MAX_ARGUMENT_COLUMNS],
            set(all_names[MAX_ARGUMENT_COLUMNS:]),
        )
        # Has a key only for the arguments that are amounts.
        self.decimal_places = {
            argument_name: decimal_places
            for argument_name in self.argument_names
            if (decimal_places := self._compute_decimal_places(argument_name)) is not None
        }

    def _compute_decimal_places(self, argument_name: str) -> int | None:
        if not AMOUNT_NAME_PATTERN.search(argument_name) or IDENTIFIER_NAME_PATTERN.search(argument_name):
            return None
        amounts = [str(call.input[argument_name]) for call in self.calls if call.input.get(argument_name) is not None]
        if not all(len(amount) <= MAX_DIGITS and NUMBER_PATTERN.fullmatch(amount) for amount in amounts):
            return None
        exponents = [int(Decimal(amount).as_tuple().exponent) for amount in amounts]
        return max(0, -min(exponents)) if exponents and max(map(abs, exponents)) <= MAX_DIGITS else None

    @property
    def columns(self) -> list[dict[str, Any]]:
        return [
            {
                "name": argument_name,
                "is_amount": argument_name in self.decimal_places,
                "decimal_places": self.decimal_places.get(argument_name),
            }
            for argument_name in self.argument_names
        ] + ([{"name": "Other arguments", "is_amount": False}] if self.overflow_names else [])

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "call": call,
                "id": str(call.id),
                # Amounts in different currencies are never added together.
                "currency": next(
                    (str(value) for argument_name, value in call.input.items() if "currency" in argument_name.lower()),
                    "",
                ),
                "cells_html": SafeString(
                    "".join(self._render_cell(argument_name, call.input) for argument_name in self.argument_names)
                    + self._render_overflow_cell(call.input)
                ),
                "preview_summary": summaries.summarize_preview(call.preview) if call.preview else "",
                "warnings": self._list_warnings(call),
            }
            for call in self.calls
        ]

    @property
    def has_effects(self) -> bool:
        return any(row["preview_summary"] or row["warnings"] for row in self.rows)

    @property
    def warning_row_count(self) -> int:
        return sum(bool(row["warnings"]) for row in self.rows)

    def _render_cell(self, argument_name: str, arguments: dict[str, Any]) -> str:
        value_html = render_value(arguments[argument_name], MAX_CELL_CHARACTERS) if argument_name in arguments else ""
        if argument_name not in self.decimal_places or arguments.get(argument_name) is None:
            return f"<td>{value_html}</td>"
        # An integer scaled by the column's decimal places, so that the browser can sum it exactly.
        scaled_amount = f"{Decimal(str(arguments[argument_name])):.{self.decimal_places[argument_name]}f}".replace(
            ".", ""
        )
        return f'<td class="numeric" data-scaled-amount="{scaled_amount}">{value_html}</td>'

    def _render_overflow_cell(self, arguments: dict[str, Any]) -> str:
        if not self.overflow_names:
            return ""
        pairs = [(name, value) for name, value in arguments.items() if name in self.overflow_names]
        return f"<td>{render_fields(pairs, MAX_CELL_CHARACTERS)}</td>"

    def _list_warnings(self, call: Call) -> list[str]:
        warnings = (
            [preview_part["text"] for preview_part in call.preview["parts"] if preview_part["kind"] == "warning"]
            if call.preview
            else []
        )
        warnings += [call.note, call.preview_error and f"No preview yet: {call.preview_error}"]
        warnings += [f"The rule “{rule['name']}” failed: {rule['error']}" for rule in call.rules if "error" in rule]
        if call.gated and self.duplicate_counts[call.likeness] > 1:
            warnings.append("The same call ran lately, or is waiting too.")
        if call.original_json:
            warnings.append("A reviewer edited this call.")
        return list(filter(None, warnings))
