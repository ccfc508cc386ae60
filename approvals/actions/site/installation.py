"""Initialization of a new database: the site row, the first audit key and the built-in agents."""

from django.core.management import call_command
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor

from approvals.actions.site.demo_agent import install_demo_agent
from approvals.audit import keyring
from approvals.audit.actor import SYSTEM_ACTOR
from approvals.audit.events import policy_transaction, record_site_event
from approvals.audit.serialization import serialize_row
from approvals.models import Agent, Site
from approvals.models.agent import DEFAULT_AGENT

WORKSPACE_FILE_TOOLS = ["list_files", "read_file", "search_files", "write_file", "edit_file", "delete_file"]


def is_schema_current() -> bool:
    executor = MigrationExecutor(connection)
    return not executor.migration_plan(executor.loader.graph.leaf_nodes())


def is_installed() -> bool:
    return is_schema_current() and Site.objects.exists()


def install_site(**signal_kwargs: object) -> None:
    """Create the initial rows if the site row is missing. Runs after each `migrate`."""
    if not is_schema_current():
        return
    call_command("createcachetable", verbosity=0)
    with transaction.atomic():
        if not Site.objects.get_or_create(id=1)[1]:
            return
        keyring.register_key(1)
        with policy_transaction():
            agent = Agent.objects.create(
                name=DEFAULT_AGENT,
                description="Has the clock, the run's own files and the tools in SAYSO_TOOLS.",
                tools=["get_current_time", "ask_person", *WORKSPACE_FILE_TOOLS],
                all_user_tools=True,
            )
            record_site_event("site.installed", actor=SYSTEM_ACTOR, agent=agent.name, after=serialize_row(agent))
            install_demo_agent()
