"""The outbox's periodic jobs, which run in every `up` process."""

import logging
import os
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from approvals.gate.policy import get_current_policy
from approvals.models import Message
from approvals.notifications.batching import batch_notices
from approvals.notifications.delivery import start_delivery_threads
from approvals.worker import periodic_jobs

MESSAGE_RETENTION = timedelta(days=14)


def start_outbox_jobs() -> None:
    # urllib3's warning about a malformed response includes the URL, which may be a channel's credential.
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    periodic_jobs.start_periodic_job(1, process_outbox)
    periodic_jobs.start_periodic_job(3600, delete_old_messages)


def process_outbox() -> None:
    if get_current_policy().has_notifications:
        try:
            _reload_site_url()
            batch_notices()
        finally:
            start_delivery_threads()


def _reload_site_url() -> None:
    """Reload `SAYSO_URL` from `SAYSO_ADDRESS_FILE`, which a web server may write after `up --only worker` starts."""
    if not os.environ.get("SAYSO_URL") and settings.SAYSO_ADDRESS_FILE.exists():
        settings.SAYSO_URL = settings.SAYSO_ADDRESS_FILE.read_text() or settings.SAYSO_URL


def delete_old_messages() -> None:
    Message.objects.filter(created_at__lt=timezone.now() - MESSAGE_RETENTION).delete()
