"""A test application that runs the real actions and agent loop synchronously, so that tests need no polling."""

import uuid
from dataclasses import dataclass

from django.test import Client
from django.utils import timezone

from approvals.actions.accounts.people import create_person
from approvals.actions.accounts.tokens import create_token
from approvals.actions.runs.decisions import Decision, apply_decision
from approvals.actions.runs.submission import Task, submit_task
from approvals.agent.driver import RunDriver
from approvals.agent.worker_state import WorkerState
from approvals.audit.actor import Actor
from approvals.audit.events import policy_transaction, record_site_event
from approvals.audit.serialization import serialize_row
from approvals.models import Call, Event, Rule, Run
from tests.support.mock_api import MockApiLogMixin, MockApiServer, build_prompt


class InProcessApp:
    def __init__(self, mock_api):
        self.mock_api, self.worker = mock_api, WorkerState()
        self.submitter = self.create_person("submitter1", "submitter")
        self.reviewer = self.create_person("reviewer1", "reviewer")

    def create_person(self, name, *roles, groups=()):
        return create_person(name, roles, groups, actor=Actor.from_command_line())

    def create_api_client(self, person):
        """Return a Django test client that sends a new API token of `person`."""
        return Client(
            headers={"Authorization": f"Bearer {create_token(person, 'test', actor=Actor.from_command_line())}"}
        )

    def create_page_client(self, person):
        """Return a Django test client that is signed in as `person`."""
        client = Client()
        client.force_login(person)
        return client

    def create_rule(self, tool, action, when="", **fields):
        with policy_transaction():
            rule = Rule.objects.create(name=fields.pop("name", action), tool=tool, action=action, when=when, **fields)
            record_site_event(
                "rule.created", actor=Actor.from_command_line(), name=rule.name, after=serialize_row(rule), rule=rule.pk
            )
        return rule

    def update_policy_row(self, row, **fields):
        """Update `fields` of `row` (a person, an agent, a rule or the site) in a policy transaction."""
        with policy_transaction():
            type(row).objects.filter(pk=row.pk).update(**fields)
        row.refresh_from_db()

    def submit_run(self, *turns, submitter=None, drive=True, **options):
        """Submit a task for which the mock API responds with `turns`. If `drive` is true, also drive queued runs."""
        tag = uuid.uuid4().hex
        run = submit_task(
            Task(build_prompt(tag, *turns), **options), actor=Actor.from_person(submitter or self.submitter)
        )
        if drive:
            self.drive_queued_runs()
        return InProcessRun(self.mock_api, tag, run.id)

    def submit_decision(self, call, verdict="approve", reviewer=None, drive=True, **fields):
        decided_call = apply_decision(
            Decision(call.id, verdict, call.digest, **fields), actor=Actor.from_person(reviewer or self.reviewer)
        )
        if drive:
            self.drive_queued_runs()
        return decided_call

    def drive_queued_runs(self):
        """Drive every queued run, skipping retry delays."""
        while due_run_ids := list(
            Run.objects.filter(status="queued", due_at__isnull=False).values_list("id", flat=True)
        ):
            Run.objects.filter(id__in=due_run_ids).update(due_at=timezone.now())
            self.worker.rate_limits.deadlines.clear()
            for run_id in due_run_ids:
                RunDriver(run_id, self.worker).drive_run()
        for run_id in Run.objects.filter(status="queued").values_list("id", flat=True):
            RunDriver(run_id, self.worker).drive_run()


@dataclass
class InProcessRun(MockApiLogMixin):
    mock_api: MockApiServer
    tag: str
    id: uuid.UUID

    @property
    def row(self):
        return Run.objects.get(id=self.id)

    @property
    def status(self):
        return self.row.status

    def list_calls(self, status=None):
        return list(Call.objects.filter(run=self.id, **({"status": status} if status else {})).order_by("id"))

    def list_call_statuses(self):
        return [call.status for call in self.list_calls()]

    def get_pending_call(self):
        """Return the run's only pending call."""
        [call] = self.list_calls("pending")
        return call

    def list_events(self, kind=None):
        return list(Event.objects.filter(run_id=self.id, **({"kind": kind} if kind else {})).order_by("seq"))
