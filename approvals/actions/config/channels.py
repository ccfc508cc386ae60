"""Actions that save and delete channels, send test messages and resend failed messages."""

import base64
import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.conf import settings
from django.utils import timezone

from approvals.actions.accounts.people import MAX_GROUP_CHARACTERS, admin_transaction, get_person
from approvals.actions.config.channel_addresses import build_chat_service, parse_webhook_target
from approvals.actions.permissions import require_role
from approvals.actions.validation import validate_text
from approvals.audit.actor import Actor
from approvals.audit.events import record_site_event
from approvals.db.encryption import encrypt_text
from approvals.gate.errors import ConflictError, InvalidInputError, NotFoundError
from approvals.models import Channel, Message, Role, Topic

AUDITED_FIELDS = ("name", "kind", "destination", "topics", "every_call", "group", "with_arguments")
MAX_CHANNELS = 100


@dataclass(frozen=True, slots=True)
class ChannelSettings:
    name: str
    kind: str
    # On update, an empty `address` or `secret` keeps the stored value.
    address: str = ""
    secret: str = ""
    topics: Sequence[str] = tuple(Topic.values)
    every_call: bool = True
    group: str = ""
    with_arguments: bool = False


def generate_signing_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def save_channel(channel_settings: ChannelSettings, channel_id: int | None = None, *, actor: Actor) -> Channel:
    require_role(actor, Role.ADMIN)
    # Importing Apprise is slow, so validate before the transaction.
    fields = _build_channel_fields(channel_settings, is_new=not channel_id)
    with admin_transaction(actor):
        channel = get_channel(channel_id) if channel_id else Channel(kind=channel_settings.kind)
        if channel.kind != channel_settings.kind:
            raise InvalidInputError(
                {"kind": f"kind must remain {channel.kind!r}. Create a new channel to use another kind."}
            )
        if Channel.objects.filter(name=fields["name"]).exclude(pk=channel_id or 0).exists():
            raise InvalidInputError({"name": f"A channel named {fields['name']!r} already exists."})
        if not channel_id and Channel.objects.count() >= MAX_CHANNELS:
            raise ConflictError(f"Cannot create a channel: the maximum of {MAX_CHANNELS} channels is reached.")
        old_values = _get_audited_values(channel) if channel_id else {}
        for field_name, value in fields.items():
            setattr(channel, field_name, value)
        channel.save()
        new_values = {
            field_name: value
            for field_name, value in _get_audited_values(channel).items()
            if value != old_values.get(field_name)
        }
        if not channel_id:
            record_site_event("channel.added", actor=actor, name=channel.name, after=new_values)
        elif audited_changes := new_values | {
            secret_field: "(replaced)" for secret_field in ("address", "secret") if f"locked_{secret_field}" in fields
        }:
            old_values = {field_name: old_values[field_name] for field_name in new_values}
            record_site_event(
                "channel.changed", actor=actor, name=channel.name, before=old_values, after=audited_changes
            )
    return channel


def delete_channel(channel_id: int, *, actor: Actor) -> Channel:
    with admin_transaction(actor):
        channel = get_channel(channel_id)
        record_site_event("channel.removed", actor=actor, name=channel.name, before=_get_audited_values(channel))
        channel.delete()
    return channel


def send_test_message(channel_id: int | None, *, actor: Actor) -> Message:
    """Queue a test message for the channel `channel_id` or, if `channel_id` is None, the email address of `actor`."""
    require_role(actor, Role.ADMIN)
    message, body = Message(purpose="test", subject="A test"), f"This is a test from Sayso at {settings.SAYSO_URL}"
    if channel_id:
        message.channel = get_channel(channel_id)
        if message.channel.kind == Channel.Kind.WEBHOOK:
            body = json.dumps({"type": "sayso.test", "timestamp": timezone.now().isoformat(), "data": {"events": []}})
    elif not settings.EMAIL_URL:
        raise ConflictError("Email is disabled because EMAIL_URL is not set.")
    else:
        message.person = get_person(actor.id)
        if not message.person.email:
            raise ConflictError(f"{message.person} has no email address. Set one on the account page.")
    message.locked_body = encrypt_text(body)
    message.save()
    return message


def resend_message(message_id: UUID, *, actor: Actor) -> None:
    require_role(actor, Role.ADMIN)
    # Clearing `error` makes a repeated request match no row.
    if (
        not Message.objects.filter(id=message_id)
        .exclude(error="")
        .update(status="waiting", due_at=timezone.now(), error="")
    ):
        raise ConflictError(f"Message {message_id} has no delivery error: it is already sent or queued.")


def get_channel(channel_id: int) -> Channel:
    if not (channel := Channel.objects.filter(pk=channel_id).first()):
        raise NotFoundError(f"Channel {channel_id} does not exist.")
    return channel


def _get_audited_values(channel: Channel) -> dict[str, Any]:
    return {field_name: getattr(channel, field_name) for field_name in AUDITED_FIELDS}


def _build_channel_fields(channel_settings: ChannelSettings, *, is_new: bool) -> dict[str, Any]:
    if channel_settings.kind not in Channel.Kind.values:
        raise InvalidInputError({"kind": f"kind must be 'chat' or 'webhook', not {channel_settings.kind!r}."})
    if not (topics := [topic for topic in Topic.values if topic in channel_settings.topics]):
        raise InvalidInputError({"topics": "topics must contain at least one valid topic."})
    fields = {
        "name": " ".join(validate_text("name", channel_settings.name, 100, required=True).split()),
        "topics": topics,
        "every_call": channel_settings.every_call,
        "group": ""
        if channel_settings.every_call
        else validate_text("group", channel_settings.group, MAX_GROUP_CHARACTERS),
        "with_arguments": channel_settings.with_arguments,
    }
    is_chat = channel_settings.kind == Channel.Kind.CHAT
    if address := validate_text("address", channel_settings.address, 2000, required=is_new):
        destination = (
            build_chat_service(address)[0].service_name if is_chat else parse_webhook_target(address).authority
        )
        fields |= {"locked_address": encrypt_text(address), "destination": str(destination)[:300]}
    if not is_chat and (secret := validate_text("secret", channel_settings.secret, 200, required=is_new)):
        fields["locked_secret"] = encrypt_text(_validate_signing_secret(secret))
    return fields


def _validate_signing_secret(secret: str) -> str:
    with suppress(ValueError):
        if secret.startswith("whsec_") and 24 <= len(base64.b64decode(secret[6:], validate=True)) <= 64:
            return secret
    raise InvalidInputError({"secret": "secret must be whsec_ followed by 24 to 64 bytes in base64."})
