"""Periodic jobs of every worker: take over orphaned runs, process due calls, and apply new rules."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from uuid import UUID

from django.db import InterfaceError, OperationalError, transaction
from django.db.models import Q
from django.utils import timezone

from approvals.audit.actor import SYSTEM_ACTOR
from approvals.audit.chain import DamagedRecordError
from approvals.audit.events import record_site_event
from approvals.db.connections import acquire_connection
from approvals.gate import execution
from approvals.gate.call_transitions import abort_call
from approvals.gate.file_rules import is_affected_by_rule
from approvals.gate.live_attempts import DEFERRED_RETRY_NOTE, has_deferred_retry
from approvals.gate.rule_enforcement import reapply_rules
from approvals.gate.run_transaction import RunTransaction, run_in_transaction
from approvals.gate.run_transitions import advance_run, end_run, enqueue_run
from approvals.models import Call, MetricCounter, Rule, Run
from approvals.models.audience import ANY_REVIEWER

logger = logging.getLogger(__name__)
# A run with repeated takeovers is suspected of crashing workers. Maps its takeover count to the maximum number
# of suspect runs on its worker.
MAX_SUSPECT_RUNS_BY_TAKEOVERS = {2: 32, 3: 4, 4: 1}
MAX_TAKEOVERS = 5


def recover_orphaned_runs(get_live_worker_ids: Callable[[], set[UUID]]) -> None:
    """Take over the runs and running calls of every worker that `get_live_worker_ids()` does not return."""
    live_worker_ids = get_live_worker_ids()
    with acquire_connection():
        orphaned_run_ids = (
            Run.objects.filter(status="running").exclude(worker_id__in=live_worker_ids).values_list("id", flat=True)
        )
        # A gated call keeps running after its run is cancelled.
        orphaned_call_run_ids = (
            Call.objects.filter(Q(status="running") | Q(status="unknown", note__endswith=DEFERRED_RETRY_NOTE))
            .exclude(worker_id__in=live_worker_ids)
            .values_list("run_id", flat=True)
        )
        run_ids = {*orphaned_run_ids, *orphaned_call_run_ids}
    # Queried again after each run is read, because a worker may have started in the meantime.
    apply_operation_to_runs(run_ids, lambda run_transaction: take_over_run(run_transaction, get_live_worker_ids()))


def take_over_run(run_transaction: RunTransaction, live_worker_ids: set[UUID]) -> None:
    run = run_transaction.run
    for call in run_transaction.calls:
        if (call.status == "running" or has_deferred_retry(call)) and call.worker_id not in live_worker_ids:
            execution.handle_lost_result(
                run_transaction, call, "The worker that was running it stopped or fell silent."
            )
            advance_run(run_transaction)
    if run.worker_id and run.worker_id not in live_worker_ids:
        _record_takeover(run_transaction)


def recover_abandoned_run(worker_id: UUID, run_transaction: RunTransaction) -> None:
    """Recover `run_transaction.run` from an agent loop error as if the worker `worker_id` had exited.

    Increments `takeovers` even if the run is still queued.
    """
    if run_transaction.run.status == "queued":
        _record_takeover(run_transaction)
    execution.release_abandoned_claims(run_transaction, worker_id)
    owner_ids = {run_transaction.run.worker_id, *(call.worker_id for call in run_transaction.calls)}
    take_over_run(run_transaction, {owner_id for owner_id in owner_ids if owner_id and owner_id != worker_id})


def _record_takeover(run_transaction: RunTransaction) -> None:
    run = run_transaction.run
    run.takeovers += 1
    logger.warning("run %s: taken over from a lost worker (consecutive takeovers: %s)", run.id, run.takeovers)
    run_transaction.log_event("run.taken_over", in_a_row=run.takeovers)
    run_transaction.extra_writes["metric_counter"] = partial(MetricCounter.increment_counter, "takeover")
    if run.takeovers < MAX_TAKEOVERS:
        enqueue_run(run_transaction, run_transaction.now)
    else:
        failure_reason = (
            f"Its worker was lost {MAX_TAKEOVERS} times in a row without progress, so this run may be killing it."
        )
        end_run(run_transaction, "failed", failure_reason)


def process_due_calls() -> None:
    with acquire_connection():
        run_ids = set(Call.objects.filter(due_at__lte=timezone.now()).values_list("run_id", flat=True)[:2000])
    apply_operation_to_runs(run_ids, _remind_or_expire_calls)


def _remind_or_expire_calls(run_transaction: RunTransaction) -> None:
    expired_call = None
    for call in run_transaction.calls:
        if not (call.due_at and call.expires_at and call.due_at <= run_transaction.now):
            continue
        if call.due_at < call.expires_at:
            call.due_at = call.expires_at
            run_transaction.log_event("call.reminded", call)
        if call.expires_at <= run_transaction.now:
            abort_call(run_transaction, call, "expired", "Nobody responded to this call in time, so it did not run.")
            expired_call = expired_call or call
    if expired_call:
        end_run(run_transaction, "stopped", f"Its call to {expired_call.tool} expired, as nobody responded in time.")


def apply_new_rules() -> None:
    """Apply new rules to pending and approved calls, so that the queue reflects them before the next decision."""
    with acquire_connection():
        if not (rule_rows := list(Rule.objects.filter(applied=False).values_list("id", "version", "tool"))):
            return
        unstarted_call_rows = list(
            Call.objects.filter(status__in=["pending", "approved"]).values_list("run_id", "tool")
        )
    matching_tool_names = {
        tool_name
        for tool_name in {tool_name for _, tool_name in unstarted_call_rows}
        if any(is_affected_by_rule(tool_name, rule_row[2]) for rule_row in rule_rows)
    }
    apply_operation_to_runs(
        {run_id for run_id, tool_name in unstarted_call_rows if tool_name in matching_tool_names},
        partial(_reapply_rules_to_calls, matching_tool_names),
    )
    with acquire_connection():
        for rule_id, version, _ in rule_rows:
            Rule.objects.filter(id=rule_id, version=version).update(applied=True)


def _reapply_rules_to_calls(tool_names: set[str], run_transaction: RunTransaction) -> None:
    for call in run_transaction.calls:
        if call.tool in tool_names and call.status in ("pending", "approved") and not call.is_question:
            reapply_rules(run_transaction, call)
    advance_run(run_transaction)


def apply_operation_to_runs(run_ids: Iterable[UUID], operation: Callable[[RunTransaction], None]) -> None:
    """Apply `operation` to each of `run_ids`. Only a database outage aborts the loop; other errors are logged."""
    for run_id in run_ids:
        try:
            run_in_transaction(operation, run_id)
        except DamagedRecordError as error:
            quarantine_run(run_id, error)
        except OperationalError, InterfaceError:
            raise
        except Exception:
            logger.exception("run %s: unhandled exception in a sweep operation", run_id)


def quarantine_run(run_id: UUID, error: DamagedRecordError) -> None:
    """Fail the damaged run `run_id`, stop its open calls and record `error`.

    The run is not resealed, so it still fails verification.
    """
    logger.error("run %s: %s", run_id, error)
    failure_reason = "The run's record was altered outside Sayso, so it was stopped. `audit verify` has the details."
    with acquire_connection(), transaction.atomic():
        call_statuses = list(Call.objects.filter(run_id=run_id).values_list("id", "status"))
        run_status = Run.objects.filter(id=run_id).values_list("status", flat=True).first()
        Run.objects.filter(id=run_id).update(
            status="failed", reason=failure_reason, worker_id=None, due_at=None, seal=""
        )
        calls = Call.objects.filter(run_id=run_id)
        calls.filter(status__in=["pending", "approved"], may_have_acted=False).update(status="cancelled")
        calls.filter(status__in=["pending", "approved", "running"]).update(status="unknown", note=failure_reason)
        calls.update(due_at=None)
        # A call that never waited has no audience yet, and any reviewer may check its outcome.
        if calls.filter(status="unknown", audience="").update(audience=ANY_REVIEWER):
            Run.objects.filter(id=run_id).update(audience=ANY_REVIEWER)
        previous_state = {
            "status": run_status,
            "calls": {str(call_id): call_status for call_id, call_status in call_statuses},
        }
        record_site_event("run.quarantined", actor=SYSTEM_ACTOR, run=str(run_id), why=str(error), before=previous_state)
