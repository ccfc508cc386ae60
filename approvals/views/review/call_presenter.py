"""Display data of a call: its approval requirements, and the actions available to one person."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from approvals.gate.live_attempts import has_live_attempt
from approvals.gate.policy import Policy
from approvals.models import Call, Person, Worker
from approvals.rules.awaiting import is_awaiting_person
from approvals.rules.evaluation import (
    DEFAULT_REQUIREMENT,
    ApprovalRequirement,
    can_decide_call,
    count_missing_approvals,
    is_eligible_reviewer,
)
from approvals.views.display import summaries
from approvals.views.display.previews import render_value_change
from approvals.views.display.values import MAX_COLLAPSED_CHARACTERS
from approvals.views.shortcuts import compute_state_version
from tools import diffs
from tools.results import extract_text

MAX_LISTED_NAMES = 6
# A rendered call is stale when one of these fields changes.
CALL_STATE_FIELDS = ("status", "digest", "approvals_json", "demands_json", "attempts", "worker_id")


@dataclass
class CallPresenter:
    call: Call
    person: Person
    policy: Policy
    # True if the run, or an event that is displayed with `call`, is damaged.
    has_damaged_context: bool = False

    @property
    def is_damaged(self) -> bool:
        return self.has_damaged_context or self.call.is_damaged

    @property
    def version(self) -> str:
        return compute_state_version(*(getattr(self.call, name) for name in CALL_STATE_FIELDS))

    @property
    def is_waiting(self) -> bool:
        return self.call.status in ("pending", "unknown")

    @cached_property
    def is_awaiting_person(self) -> bool:
        """Return True if `call` awaits a decision, a resolution or an answer from `person`."""
        return is_awaiting_person(self.person, self.call, self.policy.people)

    @property
    def can_decide(self) -> bool:
        """Return True if `person` may decide `call`, including after approving it while it is still pending."""
        if self.is_damaged:
            return False
        call = self.call
        return (
            self.is_waiting and not call.is_question and can_decide_call(self.person, call.demands, call.submitter_id)
        )

    @cached_property
    def requirements(self) -> list[dict[str, Any]]:
        return [
            self._build_requirement_context(requirement) for requirement in self.call.demands or [DEFAULT_REQUIREMENT]
        ]

    def _build_requirement_context(self, requirement: ApprovalRequirement) -> dict[str, Any]:
        call, people = self.call, self.policy.people
        approvals = call.approvals if call.status == "pending" else []
        eligible_people = [
            person for person in people.values() if is_eligible_reviewer(person, requirement, call.submitter_id)
        ]
        approver_ids = {approval["person"] for approval in approvals}
        candidate_names = sorted(person.username for person in eligible_people if person.pk not in approver_ids)
        return {
            **requirement,
            "missing_count": count_missing_approvals(requirement, approvals, people, call.submitter_id),
            "candidate_names_label": format_name_list(candidate_names),
            "candidate_names": candidate_names,
            "eligible_count": len(eligible_people),
            "is_unsatisfiable": len(eligible_people) < requirement["approvals"],
        }

    @property
    def existing_rule_ids(self) -> set[int]:
        """Return the ids of the current rules. A requirement may refer to a deleted rule."""
        return {rule.pk for rule in self.policy.rules}

    @property
    def worker(self) -> Worker | None:
        """Return the worker that claimed the unknown attempt of `call`, or None if it is known to have exited."""
        return Worker.objects.filter(id=self.call.worker_id).first() if self.call.worker_id else None

    @property
    def has_live_attempt(self) -> bool:
        return has_live_attempt(self.call)

    @property
    def argument_summary(self) -> str:
        return summaries.summarize_call(self.call)

    @property
    def has_displayable_preview(self) -> bool:
        """Return True if `call.preview` has a part other than a warning. Some previews have only facts or warnings."""
        preview = None if self.call.is_preview_hidden else self.call.preview
        return any(preview_part["kind"] != "warning" for preview_part in preview["parts"]) if preview else False

    @property
    def result_text(self) -> str:
        return extract_text(self.call.result or "")

    @property
    def duration_seconds(self) -> float | None:
        call = self.call
        return (call.finished_at - call.started_at).total_seconds() if call.started_at and call.finished_at else None

    @property
    def argument_edits(self) -> list[dict[str, Any]]:
        old_arguments, new_arguments = self.call.original_input or self.call.input, self.call.input
        changed_names = [
            name
            for name in old_arguments | new_arguments
            if ascii(old_arguments.get(name)) != ascii(new_arguments.get(name))
        ]
        return [_build_argument_edit(name, old_arguments.get(name), new_arguments.get(name)) for name in changed_names]


def _build_argument_edit(name: str, old_value: Any, new_value: Any) -> dict[str, Any]:
    if isinstance(old_value, str) and isinstance(new_value, str) and "\n" in old_value + new_value:
        return {"name": name, "diff_lines": diffs.compute_unified_diff(old_value, new_value)}
    return {"name": name, "change_html": render_value_change(old_value, new_value, MAX_COLLAPSED_CHARACTERS)}


def format_name_list(names: list[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    return (
        ", ".join(names) if omitted_count < 2 else f"{', '.join(names[:MAX_LISTED_NAMES])} and {omitted_count} others"
    )
