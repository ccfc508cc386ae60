"""Builders for previews: structured data that describes what a call will do. Combine previews with `+`."""

import hmac
import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from pydantic_core import to_json

from tools import diffs

Json = dict[str, Any]

_digest_key = secrets.token_bytes(32)


class Preview:
    """A call's preview: parts for a reviewer to read, and facts for rules to test. The digest covers both."""

    def __init__(self, parts: Sequence[Json] = (), facts: Mapping[str, object] | None = None) -> None:
        # A JSON round trip, so that a recomputed preview equals its stored copy.
        self.data: Json = json.loads(to_json({"parts": parts, "facts": facts or {}}, inf_nan_mode="strings"))

    @classmethod
    def of(cls, value: object) -> Preview:
        """Convert `value` to a Preview. A preview function may also return a str, or a mapping of labels to values."""
        if isinstance(value, Preview):
            return value
        if isinstance(value, str):
            return text(value)
        if isinstance(value, Mapping):
            return fields(value)
        raise TypeError(f"a preview is text, a dict or made with tools.previews, not {type(value).__name__}")

    def __add__(self, other: Preview) -> Preview:
        return Preview(self.data["parts"] + other.data["parts"], self.data["facts"] | other.data["facts"])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Preview | str | Mapping) and self.data == Preview.of(other).data

    def __repr__(self) -> str:
        return f"Preview({self.data})"


def set_digest_key(secret: str) -> None:
    """Derive the key of `compute_keyed_digest` from `secret`, so that all processes compute the same digests."""
    global _digest_key
    _digest_key = hmac.digest(secret.encode(), b"preview digest", "sha256")


def compute_keyed_digest(content: str) -> str:
    """Compute an HMAC of `content`, with which a preview can cover values without revealing them."""
    return hmac.digest(_digest_key, content.encode(), "sha256").hex()


def text(words: str) -> Preview:
    return Preview([{"kind": "text", "text": words}])


def warning(words: str) -> Preview:
    return Preview([{"kind": "warning", "text": words}])


def facts(**values: object) -> Preview:
    """Build a preview whose `values` a rule can test as `preview.<name>`."""
    return Preview(facts={name: _convert_decimals(value) for name, value in values.items()})


def _convert_decimals(value: object) -> object:
    """Convert each Decimal in `value` to a float. A Decimal serializes as a string, which rules cannot compare."""
    if isinstance(value, Mapping):
        return {name: _convert_decimals(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_decimals(item) for item in value]
    return float(value) if isinstance(value, Decimal) else value


def fields(values: Mapping[str, object], title: str = "") -> Preview:
    return Preview([{"kind": "fields", "title": title, "fields": list(values.items())}])


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> Preview:
    return Preview([{"kind": "table", "title": title, "columns": list(columns), "rows": [list(row) for row in rows]}])


def changes(
    columns: Sequence[str], rows: Iterable[tuple[Sequence[object] | None, Sequence[object] | None]], title: str = ""
) -> Preview:
    """Build a table of `rows`, each (before, after). `before` is None for an insert, and `after` for a delete."""
    row_changes = [{"before": before and list(before), "after": after and list(after)} for before, after in rows]
    return Preview([{"kind": "changes", "title": title, "columns": list(columns), "rows": row_changes}])


def email(
    *, sender: str, to: Sequence[str], subject: str, body: str, cc: Sequence[str] = (), attachments: Sequence[str] = ()
) -> Preview:
    email_fields = {"from": sender, "to": to, "cc": cc, "subject": subject, "body": body, "attachments": attachments}
    return Preview([{"kind": "email", **email_fields}], {"recipients": len(to) + len(cc)})


def diff(path: str, before: str | None, after: str | None) -> Preview:
    """Build a unified diff of `path`. `before` is None for a new file, and `after` is None for a deleted one."""
    lines = diffs.compute_unified_diff(before or "", after or "")
    line_counts = {"added": sum(line[0] == "+" for line in lines), "removed": sum(line[0] == "-" for line in lines)}
    action = "create" if before is None else "delete" if after is None else "change"
    return Preview([{"kind": "diff", "path": path, "action": action, "lines": lines, **line_counts}], line_counts)
