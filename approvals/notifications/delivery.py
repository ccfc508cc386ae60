"""Delivers due messages. Email and each channel use separate threads, so that one timeout delays no other channel."""

import logging
import threading
from datetime import timedelta

from django.db import InterfaceError, OperationalError, connection
from django.db.models import Q, QuerySet
from django.utils import timezone

from approvals.gate.policy import get_current_policy
from approvals.models import Message
from approvals.notifications.senders import DeliveryError, send_message

logger = logging.getLogger(__name__)
RETRY_DELAYS_SECONDS = [5, 60, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600]
# If the process that claimed a message dies, another retries it after this timeout.
CLAIM_TIMEOUT = timedelta(minutes=3)
# Keyed by channel id; the key None is email.
_delivery_threads: dict[int | None, threading.Thread] = {}


def start_delivery_threads() -> list[threading.Thread]:
    """Start a thread for each channel that has due messages and no live thread. Return the started threads."""
    started_threads = []
    for channel_id in _get_due_messages().values_list("channel_id", flat=True).distinct():
        if not ((thread := _delivery_threads.get(channel_id)) and thread.is_alive()):
            thread = _delivery_threads[channel_id] = threading.Thread(
                target=_run_delivery_thread, args=[channel_id], name="notify", daemon=True
            )
            thread.start()
            started_threads.append(thread)
    return started_threads


def send_due_messages(channel_id: int | None) -> None:
    channel_filter = Q(channel=channel_id)
    while (
        message := _get_due_messages()
        .filter(channel_filter)
        .select_related("person", "channel")
        .order_by("due_at")
        .first()
    ):
        attempt_number, message_queryset = message.attempts + 1, Message.objects.filter(id=message.id)
        if message_queryset.filter(due_at=message.due_at).update(
            attempts=attempt_number, due_at=timezone.now() + CLAIM_TIMEOUT
        ):
            message_queryset.filter(attempts=attempt_number).update(**_attempt_delivery(message, attempt_number))


def _get_due_messages() -> QuerySet[Message]:
    if get_current_policy().is_suspended:
        return Message.objects.none()
    return Message.objects.filter(due_at__lte=timezone.now())


def _run_delivery_thread(channel_id: int | None) -> None:
    try:
        send_due_messages(channel_id)
    except (OperationalError, InterfaceError) as error:
        logger.warning("Message delivery is waiting for the database: %s", error)
    finally:
        connection.close()


def _attempt_delivery(message: Message, attempt_number: int) -> dict[str, object]:
    """Send `message`, and return the field values to store in its row."""
    try:
        send_message(message)
    except Exception as error:
        delivery_error = (
            error if isinstance(error, DeliveryError) else DeliveryError(f"Delivery raised {type(error).__name__}.")
        )
    else:
        return {"status": "sent", "due_at": None, "error": "", "locked_body": ""}
    logger.warning(
        "Delivery attempt %d to %r failed: %s", attempt_number, str(message.person or message.channel), delivery_error
    )
    if delivery_error.is_permanent or message.purpose == "test" or attempt_number > len(RETRY_DELAYS_SECONDS):
        return {"status": "failed", "due_at": None, "error": str(delivery_error)}
    retry_delay = timedelta(seconds=max(RETRY_DELAYS_SECONDS[attempt_number - 1], delivery_error.retry_after_seconds))
    return {"due_at": timezone.now() + retry_delay, "error": str(delivery_error)}
