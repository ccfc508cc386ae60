"""Formats notification messages and webhook payloads.

They contain only names chosen by an admin or a programmer, unless the channel sets `with_arguments`.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from django.conf import settings

from approvals.models import Topic
from approvals.notifications.routing import NoticeContext

# Above this, a topic's notices are counted instead of listed.
MAX_LISTED_NOTICES = 5
MAX_DISPLAYED_ARGUMENT_CHARACTERS = 300
# Singular and plural templates, most urgent topic first.
HEADLINES = {
    Topic.UNKNOWN: ("The outcome of {name} needs checking", "The outcomes of {count} calls need checking"),
    Topic.EXPIRING: ("{name} will soon expire", "{count} calls will soon expire"),
    Topic.WAITING: ("{name} waits for a decision", "{count} calls wait for a decision"),
    Topic.QUESTION: ("An agent has a question", "{count} questions wait for an answer"),
    Topic.REJECTED: ("{name} was rejected", "{count} calls were rejected"),
    Topic.HALTED: ("A run ended without an answer", "{count} runs ended without an answer"),
    Topic.COMPLETED: ("A run completed", "{count} runs completed"),
}
REVIEWER_TOPICS = {Topic.UNKNOWN, Topic.EXPIRING, Topic.WAITING}
# Chat services differ in escaping, so each character that any of them parses as markup, a mention or a link
# is replaced by its full-width equivalent.
FULL_WIDTH_TRANSLATION = {ord(character): ord(character) + 0xFEE0 for character in "<>&@[]()*_~`|#!/.\\:"}


def format_message(contexts: Sequence[NoticeContext], arguments: Mapping[UUID, Any]) -> tuple[str, str]:
    """Return the plain-text subject and body for `contexts`."""
    sections = [
        (topic, topic_contexts)
        for topic in HEADLINES
        if (topic_contexts := [context for context in contexts if context.topic == topic])
    ]
    headlines = [_format_headline(topic, topic_contexts) for topic, topic_contexts in sections]
    body = "\n\n".join(
        "\n".join([f"{headline}:", *_format_topic_lines(topic, topic_contexts, arguments)])
        for headline, (topic, topic_contexts) in zip(headlines, sections, strict=True)
    )
    remaining_count = len(contexts) - len(sections[0][1])
    return headlines[0] + (f", and {remaining_count:,} more" if remaining_count else ""), body


def convert_to_markdown(text: str) -> str:
    """Convert a message body to Markdown, turning URLs into links and escaping the rest.

    Every URL in `text` is Sayso's own, because slashes in arguments are replaced.
    """
    escaped_text = re.sub(
        r"(https?://\S+)|([\\`*_\[\]<>])", lambda match: f"[Open]({match[1]})" if match[1] else f"\\{match[2]}", text
    )
    return "\n\n".join(line.strip() for line in escaped_text.splitlines() if line)


def build_webhook_payload(
    kind: str, timestamp: datetime, contexts: Sequence[NoticeContext], arguments: Mapping[UUID, Any]
) -> str:
    events = []
    for context in contexts:
        event = {"type": context.notice.kind, "timestamp": context.notice.at.isoformat(), "url": context.url}
        event |= {
            "run": str(context.run.id),
            "agent": context.run.agent_name,
            "status": (context.call or context.run).status,
        }
        if call := context.call:
            event |= {"call": str(call.id), "tool": call.tool}
            event |= {"input": arguments[call.id]} if call.id in arguments else {}
        events.append(event)
    return json.dumps(
        {"type": kind, "timestamp": timestamp.isoformat(), "data": {"events": events}}, separators=(",", ":")
    )


def _format_headline(topic: Topic, contexts: Sequence[NoticeContext]) -> str:
    return HEADLINES[topic][len(contexts) > 1].format(name=_get_display_name(contexts[0]), count=f"{len(contexts):,}")


def _format_topic_lines(topic: Topic, contexts: Sequence[NoticeContext], arguments: Mapping[UUID, Any]) -> list[str]:
    if len(contexts) > MAX_LISTED_NOTICES:
        counts_by_name = Counter(_get_display_name(context) for context in contexts)
        lines = [f"{count:,} × {name}" for name, count in counts_by_name.most_common(MAX_LISTED_NOTICES)]
        lines += ["and others"] if len(counts_by_name) > MAX_LISTED_NOTICES else []
        is_in_queue = topic in REVIEWER_TOPICS and any(
            context.call and not context.call.is_question for context in contexts
        )
        return [*lines, f"{settings.SAYSO_URL}/{'queue' if is_in_queue else 'runs'}"]
    lines = []
    for context in contexts:
        lines.append(f"{_get_display_name(context)} {context.url}")
        if context.call and context.call.id in arguments:
            lines.append(f"  {_format_escaped_arguments(arguments[context.call.id])}")
    return lines


def _get_display_name(context: NoticeContext) -> str:
    return context.call.tool if context.call else context.run.agent_name


def _format_escaped_arguments(arguments: Mapping[str, Any]) -> str:
    text = ", ".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())
    printable_text = "".join(
        character if character.isprintable() else f"U+{ord(character):04X}"
        for character in text[:MAX_DISPLAYED_ARGUMENT_CHARACTERS]
    )
    return printable_text.translate(FULL_WIDTH_TRANSLATION) + (
        "…" if len(text) > MAX_DISPLAYED_ARGUMENT_CHARACTERS else ""
    )
