"""Export of one run as a signed ZIP file, which `evidence_verification` verifies."""

from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

import orjson
from django.contrib.staticfiles import finders
from django.template.loader import render_to_string
from django.utils import timezone

from approvals.audit import chain, keys
from approvals.audit.evidence_verification import (
    CALLS_FILE_NAME,
    EVENTS_FILE_NAME,
    EVIDENCE_FORMAT,
    MANIFEST_FILE_NAME,
    SIGNATURE_FILE_NAME,
)
from approvals.audit.timeline import build_timeline_entries
from approvals.models import Call, Event, Run, Setup

STYLESHEET_NAMES = ("base", "components", "content", "audit")
MANIFEST_RUN_FIELDS = ("id", "created_at", "title", "submitter_name", "agent_name", "model", "status", "setup_digest")


def write_evidence(run: Run, file: IO[bytes], *, exported_by: str, include_setup: bool) -> None:
    """Write the evidence of `run` to `file`. The caller must have verified `run` in the same snapshot."""
    key_number, events = keys.get_active_key_number(), list(Event.objects.filter(run_id=run.id).order_by("seq"))
    manifest: dict[str, Any] = {
        "format": EVIDENCE_FORMAT,
        "run": {name: getattr(run, name) for name in MANIFEST_RUN_FIELDS},
        "events": run.seq,
        "head": run.head,
        "exported_at": timezone.now(),
        "exported_by": exported_by,
        "public_key": keys.derive_public_key(key_number).public_bytes_raw().hex(),
    }
    file_contents = {
        "index.html": _render_index_page(run, events, manifest).encode(errors="backslashreplace"),
        EVENTS_FILE_NAME: _serialize_json_lines(events, chain.EVENT_FIELDS),
        CALLS_FILE_NAME: _serialize_json_lines(Call.objects.filter(run=run).order_by("id"), chain.CALL_FIELDS),
    }
    if include_setup and run.setup_digest:
        file_contents["setup.json"] = Setup.objects.get(digest=run.setup_digest).body_json.encode()
    manifest["files"] = {name: sha256(content).hexdigest() for name, content in file_contents.items()}
    file_contents[MANIFEST_FILE_NAME] = orjson.dumps(manifest, option=orjson.OPT_INDENT_2)
    file_contents[SIGNATURE_FILE_NAME] = keys.derive_signing_key(key_number).sign(file_contents[MANIFEST_FILE_NAME])
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:
        for name, content in file_contents.items():
            archive.writestr(name, content)


def _serialize_json_lines(rows: Iterable[Any], field_names: tuple[str, ...]) -> bytes:
    return b"".join(orjson.dumps({name: getattr(row, name) for name in field_names}) + b"\n" for row in rows)


def _render_index_page(run: Run, events: list[Event], manifest: dict[str, Any]) -> str:
    css_text = "".join(Path(str(finders.find(f"sayso/{name}.css"))).read_text() for name in STYLESHEET_NAMES)
    template_context = {
        "run": run,
        "entries": build_timeline_entries(events),
        "manifest": manifest,
        "styles": css_text,
        "is_standalone": True,
    }
    with timezone.override("UTC"):
        return render_to_string("audit/standalone_timeline.html", template_context)
