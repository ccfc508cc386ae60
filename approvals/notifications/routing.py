"""Joins notices with the current state of their calls and runs, and selects their recipients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models.functions import Length

from approvals.models import Call, Channel, Notice, Person, Run, Topic
from approvals.models.groups import is_same_group
from approvals.rules.awaiting import AWAITING_FIELDS, is_awaiting_person
from approvals.rules.evaluation import DEFAULT_REQUIREMENT, ApprovalRequirement, can_decide_call

MAX_ARGUMENT_CHARACTERS = 10_000
CALL_FIELDS = ("tool", "decided_by", *AWAITING_FIELDS)


@dataclass(frozen=True, slots=True)
class NoticeContext:
    notice: Notice
    run: Run
    call: Call | None

    @property
    def topic(self) -> Topic:
        return Notice.TOPIC_BY_EVENT_KIND[self.notice.kind]

    @property
    def url(self) -> str:
        # Not reverse(), which would import every view module into the `up` process.
        if self.call and not self.call.is_question:
            return f"{settings.SAYSO_URL}/queue/{self.call.id}"
        return f"{settings.SAYSO_URL}/runs/{self.run.id}"

    @property
    def is_current(self) -> bool:
        """False if `notice` requests a decision, answer or resolution that `call` no longer needs."""
        if self.call and self.topic in (Topic.WAITING, Topic.EXPIRING, Topic.QUESTION):
            return self.call.status == "pending"
        return not (self.call and self.notice.kind == "call.unknown" and self.call.status != "unknown")

    @property
    def approval_requirements(self) -> list[ApprovalRequirement]:
        return (self.call and self.call.demands) or [DEFAULT_REQUIREMENT]


def load_notice_contexts(notices: Sequence[Notice]) -> list[NoticeContext]:
    calls = Call.objects.only(*CALL_FIELDS).in_bulk({notice.call_id for notice in notices} - {None})
    runs = Run.objects.only("agent_name", "submitter", "status", "audience").in_bulk(
        {notice.run_id for notice in notices}
    )
    return [
        NoticeContext(notice, runs[notice.run_id], calls.get(notice.call_id))
        for notice in notices
        if notice.run_id in runs
    ]


def filter_current_notices(contexts: Sequence[NoticeContext]) -> list[NoticeContext]:
    """Return the `contexts` that are still current, deduplicated by topic and by call or run."""
    return list(
        {
            (context.topic, context.notice.call_id or context.run.id): context
            for context in contexts
            if context.is_current
        }.values()
    )


def load_call_arguments(contexts: Sequence[NoticeContext]) -> dict[UUID, Any]:
    calls = Call.objects.filter(id__in={context.call.id for context in contexts if context.call})
    calls_within_limit = calls.alias(size=Length("input_json")).filter(size__lte=MAX_ARGUMENT_CHARACTERS)
    return {call.id: call.input for call in calls_within_limit.only("input_json") if not call.is_damaged}


def group_notices_by_recipient(
    contexts: Sequence[NoticeContext], people: Mapping[int, Person]
) -> dict[int, list[NoticeContext]]:
    contexts_by_person_id: dict[int, list[NoticeContext]] = {}
    # Cached, because the calls of a batch usually have the same recipients.
    recipient_ids_by_key: dict[object, list[int]] = {}
    for context in contexts:
        call_values = context.call and [getattr(context.call, field) for field in CALL_FIELDS]
        cache_key = (context.notice.kind, context.run.submitter_id, context.run.audience, *(call_values or ()))
        if cache_key not in recipient_ids_by_key:
            reachable_people = (
                person for person in _list_recipients(context, people) if person.is_active and person.email
            )
            recipient_ids_by_key[cache_key] = [
                person.pk for person in reachable_people if context.topic not in person.muted
            ]
        for person_id in recipient_ids_by_key[cache_key]:
            contexts_by_person_id.setdefault(person_id, []).append(context)
    return contexts_by_person_id


def filter_notices_for_channel(contexts: Sequence[NoticeContext], channel: Channel) -> list[NoticeContext]:
    def is_for_channel_group(context: NoticeContext) -> bool:
        is_reviewable = context.call is not None and not context.call.is_question
        return is_reviewable and any(
            is_same_group(requirement["group"], channel.group) for requirement in context.approval_requirements
        )

    return [
        context
        for context in contexts
        if context.topic in channel.topics and (channel.every_call or is_for_channel_group(context))
    ]


def _list_recipients(context: NoticeContext, people: Mapping[int, Person]) -> list[Person]:
    call, submitter = context.call, people[context.run.submitter_id]
    if not call:
        return [submitter]
    if context.topic == Topic.REJECTED:
        return [] if call.decided_by == submitter.username else [submitter]
    if context.notice.kind == "call.late_result":
        return [
            person
            for person in people.values()
            if person is submitter
            or (can_decide_call(person, call.demands, submitter.pk) and context.run.is_visible_to(person))
        ]
    return [person for person in people.values() if is_awaiting_person(person, call, people)]
