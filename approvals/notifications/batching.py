"""Batches pending notices into one message per recipient."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import batched

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from approvals.db.encryption import encrypt_text
from approvals.gate.policy import get_current_policy
from approvals.models import Channel, Message, Notice
from approvals.notifications import formatting, routing

# Multiples of SAYSO_NOTIFY_QUIET_SECONDS: the minimum interval between batches, and the maximum delay of a notice.
BATCH_INTERVAL_FACTOR, MAX_DELAY_FACTOR = 6, 12
MAX_NOTICES_PER_BATCH = 5000
EVENTS_PER_WEBHOOK = 100


def batch_notices() -> None:
    if not _is_batch_due() or not (notices := list(Notice.objects.order_by("id")[:MAX_NOTICES_PER_BATCH])):
        return
    contexts, now = routing.load_notice_contexts(notices), timezone.now()
    messages = [
        *_build_email_messages(contexts),
        *(message for channel in Channel.objects.all() for message in _build_channel_messages(channel, contexts, now)),
    ]
    with transaction.atomic():
        # The process that deletes a notice creates its messages. The first row is deleted separately,
        # so that concurrent processes block on it and cannot deadlock.
        notice_ids = [notice.pk for notice in notices]
        if any(
            Notice.objects.filter(id__in=id_chunk).delete()[0] != len(id_chunk)
            for id_chunk in (notice_ids[:1], notice_ids[1:])
        ):
            transaction.set_rollback(True)
        else:
            Message.objects.bulk_create(messages)


def _is_batch_due() -> bool:
    timestamps = Notice.objects.values_list("at", flat=True)
    quiet_period = timedelta(seconds=settings.SAYSO_NOTIFY_QUIET_SECONDS)
    if not (oldest_timestamp := timestamps.order_by("id").first()):
        return False
    now = timezone.now()
    # A timestamp is in the future if the clock was set back, and must then delay nothing.
    if not timedelta() <= now - oldest_timestamp < MAX_DELAY_FACTOR * quiet_period:
        return True
    has_recent_batch = Message.objects.filter(
        purpose="news", created_at__gt=now - BATCH_INTERVAL_FACTOR * quiet_period, created_at__lte=now
    ).exists()
    return not has_recent_batch and now - (timestamps.order_by("id").last() or oldest_timestamp) >= quiet_period


def _build_email_messages(contexts: Sequence[routing.NoticeContext]) -> Iterator[Message]:
    if not settings.EMAIL_URL:
        return
    # Cached, because most reviewers receive the same notices.
    formatted_messages: dict[tuple[int, ...], tuple[str, str]] = {}
    # The policy is read after the notices, so that it contains every submitter.
    for person_id, person_contexts in routing.group_notices_by_recipient(
        routing.filter_current_notices(contexts), get_current_policy().people
    ).items():
        if (cache_key := tuple(map(id, person_contexts))) not in formatted_messages:
            formatted_messages[cache_key] = formatting.format_message(person_contexts, {})
        subject, body = formatted_messages[cache_key]
        body += f"\n\nChoose what you hear of: {settings.SAYSO_URL}/account/\n"
        yield Message(person_id=person_id, subject=subject, locked_body=encrypt_text(body))


def _build_channel_messages(
    channel: Channel, contexts: Sequence[routing.NoticeContext], now: datetime
) -> Iterator[Message]:
    is_chat = channel.kind == Channel.Kind.CHAT
    candidate_contexts = routing.filter_current_notices(contexts) if is_chat else contexts
    if not (channel_contexts := routing.filter_notices_for_channel(candidate_contexts, channel)):
        return
    arguments_by_call_id = routing.load_call_arguments(channel_contexts) if channel.with_arguments else {}
    chunk_size = len(channel_contexts) if is_chat else EVENTS_PER_WEBHOOK
    for context_chunk in batched(channel_contexts, chunk_size):
        subject, text_body = formatting.format_message(context_chunk, arguments_by_call_id)
        body = (
            text_body
            if is_chat
            else formatting.build_webhook_payload("sayso.events", now, context_chunk, arguments_by_call_id)
        )
        yield Message(channel=channel, subject=subject, locked_body=encrypt_text(body))
