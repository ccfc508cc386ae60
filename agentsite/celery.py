"""The Celery application."""

import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "agentsite.settings")
app = Celery("sayso", include=["approvals.tasks"], fixups=[])
app.set_default()
app.config_from_object("django.conf:settings", namespace="CELERY")
