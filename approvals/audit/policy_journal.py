"""The policy journal: a copy of the site chain's policy changes in the data directory, which a restore leaves intact.

It may be incomplete, so it is used only to revoke access, never to grant it.
"""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from django.conf import settings

from approvals.audit.policy_replay import INSTALLED_KIND
from approvals.models import SITE_CHAIN, Event

logger = logging.getLogger(__name__)
COPIED_FIELDS = ("seq", "kind", "actor", "data_json", "mac")
# These events change no policy.
EXCLUDED_KIND_PATTERN = r"^person\.sign|^run\.|\.exported$"


def get_journal_path() -> Path:
    return Path(settings.SAYSO_DATA_DIR, "policy-journal.jsonl")


def append_to_journal(event: Event) -> None:
    """Append the committed `event` if it changes the policy. A write error is logged, as the change has succeeded."""
    if re.search(EXCLUDED_KIND_PATTERN, event.kind):
        return
    entry = {field_name: getattr(event, field_name) for field_name in COPIED_FIELDS} | {"at": event.at.isoformat()}
    try:
        # One unbuffered write, so that processes do not interleave. The leading newline ends a truncated entry.
        with get_journal_path().open("ab", buffering=0) as file:
            file.write(f"\n{json.dumps(entry)}".encode())
            os.fsync(file.fileno())
    except OSError as error:
        logger.error("Cannot append %s to the policy journal: %s", event, error)


def list_lost_events(since_kind: str) -> list[Event]:
    """Return the journal's events that the database lacks, oldest first.

    Only events after the database's installation and its last event of `since_kind` are returned.
    """
    stored_events = Event.objects.filter(run_id=SITE_CHAIN).exclude(kind__startswith="person.sign")
    stored_macs = set(stored_events.values_list("mac", flat=True))
    lost_events: list[Event] = []
    for event in _read_journal():
        if event.mac not in stored_macs:
            lost_events.append(event)
        elif event.kind in (INSTALLED_KIND, since_kind):
            lost_events.clear()
    return lost_events


def _read_journal() -> Iterator[Event]:
    try:
        with get_journal_path().open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError, KeyError):
                    entry = json.loads(line)
                    copied_values = {field_name: entry[field_name] for field_name in COPIED_FIELDS}
                    yield Event(run_id=SITE_CHAIN, at=datetime.fromisoformat(entry["at"]), **copied_values)
    except OSError as error:
        logger.warning("Cannot read the policy journal: %s", error)
