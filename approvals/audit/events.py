"""Builds events, and appends site-level events to the site's chain."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from approvals.audit import chain, keyring
from approvals.audit.actor import Actor
from approvals.audit.policy_journal import append_to_journal
from approvals.models import SITE_CHAIN, Event, Site
from approvals.models.json_text import dump_json
from approvals.models.site import new_policy_version


def build_event(
    run_id: UUID,
    timestamp: datetime,
    kind: str,
    actor: Actor,
    data: dict[str, Any],
    call_id: UUID | None,
    message: object,
) -> Event:
    data_json = dump_json(data | {"via": actor.via} if actor.via else data)
    message_json = dump_json(message) if message else ""
    return Event(run_id, 0, timestamp, kind, actor.id, actor.name, call_id, "", data_json, message_json, "")


def record_site_event(kind: str, *, actor: Actor, **data: object) -> None:
    """Append an event of `kind` with `actor` and `data` to the site's chain, in the caller's transaction, if any."""
    with transaction.atomic():
        site = Site.objects.select_for_update().get()
        keyring.require_audit_keys()
        event = build_event(SITE_CHAIN, timezone.now(), kind, actor, data, None, None)
        chain.append_event(site, event)
        site.save(update_fields=["seq", "head"])
        Event.objects.bulk_create([event])
        transaction.on_commit(partial(append_to_journal, event))


@contextmanager
def policy_transaction() -> Iterator[None]:
    """Open the transaction for a change to people, agents, rules, channels, keys or the pause switch.

    Updating `policy_version` serializes these transactions, and makes every process see the change before its
    next write to a run.
    """
    with transaction.atomic():
        Site.objects.update(policy_version=new_policy_version())
        yield
