"""The ask_person tool, which asks the task's submitter a question."""

from typing import Annotated

from pydantic import Field

from tools import ToolError, tool


@tool(read_only=True)
def ask_person(
    question: Annotated[str, Field(min_length=1, max_length=10_000)],
    choices: Annotated[list[str], Field(max_length=20)] = [],  # noqa: B006
) -> str:
    """Ask the person who gave you the task a question, and wait for the answer.

    Use it when you cannot go on safely without knowing. Do not use it to ask for approval: that happens by itself.

    Args:
        question: One clear question.
        choices: Answers to offer. The person may still write their own.
    """
    # The agent loop makes the call pending instead of executing it, and the person's answer becomes its result.
    raise ToolError("ask_person cannot be called outside a run.")
