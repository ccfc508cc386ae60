"""The Django application configuration, which connects signal handlers."""

from django.apps import AppConfig
from django.conf import settings
from django.core.signals import request_started
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate

from tools.previews import set_digest_key


class ApprovalsConfig(AppConfig):
    name = "approvals"

    def ready(self) -> None:
        # Not lazy imports: Django reads this module's attributes before models can be imported.
        import agentsite.celery  # noqa: F401 (it becomes Celery's default application)
        from approvals.actions.site.installation import install_site
        from approvals.db.connections import drop_closed_connection, set_text_decoder

        set_digest_key(settings.SAYSO_VAULT_KEY)
        post_migrate.connect(install_site, sender=self)
        connection_created.connect(set_text_decoder)
        request_started.connect(drop_closed_connection)
