"""Enforcement of the limits of allow rules: `max_per_run` and `daily_limit`."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal

from django.db import IntegrityError

from approvals.db.connections import acquire_connection
from approvals.db.versioned_write import VersionConflictError
from approvals.gate.run_transaction import RunTransaction
from approvals.models import Call, Rule, RuleDailySum
from approvals.rules.evaluation import find_limit_violation, parse_amount


class DailySumUpdate:
    """A compare-and-swap write of a rule's daily sum. Calling it raises VersionConflictError if the sum changed."""

    def __init__(self, rule: Rule, day: date) -> None:
        self.row_filter = {"rule_id": rule.pk, "day": day}
        with acquire_connection():
            self.stored_total = RuleDailySum.objects.filter(**self.row_filter).values_list("spent", flat=True).first()
        self.total = Decimal(self.stored_total or 0)

    def __call__(self) -> None:
        if self.stored_total is None:
            try:
                RuleDailySum.objects.create(**self.row_filter, spent=str(self.total))
            except IntegrityError as error:
                raise VersionConflictError from error
        elif not RuleDailySum.objects.filter(**self.row_filter, spent=self.stored_total).update(spent=str(self.total)):
            raise VersionConflictError


def consume_rule_limits(run_transaction: RunTransaction, call: Call, rules: Sequence[Rule]) -> str:
    """Count `call` against the limits of all `rules` and return "", or count nothing and return the violation."""
    call_counts = run_transaction.run.memory.get("allowed", {})
    sum_updates = {
        rule.pk: _get_daily_sum_update(run_transaction, rule) for rule in rules if rule.daily_limit is not None
    }
    restore_date = run_transaction.policy.restore_date
    for rule in rules:
        if rule.pk in sum_updates and restore_date and run_transaction.now.date() <= restore_date:
            return (
                f"The rule “{rule.name}” has a daily limit, and the database was restored from a backup today, "
                "so it is not known how much of it is used."
            )
        daily_total = sum_updates[rule.pk].total if rule.pk in sum_updates else Decimal(0)
        if violation := find_limit_violation(rule, call.input, call_counts.get(str(rule.pk), 0), daily_total):
            return violation
    for rule in rules:
        if sum_update := sum_updates.get(rule.pk):
            sum_update.total += parse_amount(call.input, rule.daily_sum_of) or 0
            run_transaction.extra_writes["sum", rule.pk] = sum_update
    run_transaction.run.update_memory(
        allowed=call_counts | {str(rule.pk): call_counts.get(str(rule.pk), 0) + 1 for rule in rules}
    )
    return ""


def _get_daily_sum_update(run_transaction: RunTransaction, rule: Rule) -> DailySumUpdate:
    """Return the update of today's sum for `rule`, including the amounts of earlier calls in `run_transaction`."""
    pending_update = run_transaction.extra_writes.get(("sum", rule.pk))
    return (
        pending_update
        if isinstance(pending_update, DailySumUpdate)
        else DailySumUpdate(rule, run_transaction.now.date())
    )
