"""Rendering of the model's Markdown. Disables raw HTML, and images because an image request could exfiltrate data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.utils.safestring import SafeString
from markdown_it import MarkdownIt
from markdown_it.token import Token

from approvals.views.display.text import mark_hidden_characters, render_bidi_text

# Below markdown-it's own limit, past which it silently drops text.
MAX_NESTING_LEVEL = 20
# Some inline rules copy the rest of their paragraph at each position.
MAX_PARAGRAPH_CHARACTERS = 50_000
# A step is a position at which the parser tries its rules, or a block token. Prose needs about 0.2 per character,
# and a table of one-digit numbers about 2.
BASE_STEP_LIMIT, STEPS_PER_CHARACTER, MAX_STEPS = 2000, 2.5, 200_000
LINK_CHARACTERS_PER_STEP = 10
PLAIN_TEXT_NOTE_HTML = '<p class="help-text">This text is too complex to format, so it is shown as written.</p>'


class _RenderLimitError(Exception):
    pass


@dataclass
class _StepBudget:
    remaining_steps: float
    token_count: int = 0

    def consume_steps(self, step_count: float) -> None:
        self.remaining_steps -= step_count
        if self.remaining_steps < 0:
            raise _RenderLimitError


def _count_block_step(state: Any, *rule_arguments: object) -> bool:
    """Consume the budget for one line and the tokens since the last call. A parser rule that never matches."""
    budget, token_count = state.env["budget"], len(state.tokens)
    budget.consume_steps(1 + token_count - budget.token_count)
    budget.token_count = token_count
    if state.level > MAX_NESTING_LEVEL:
        raise _RenderLimitError
    return False


def _count_inline_step(state: Any, is_silent: bool) -> bool:
    """Consume the budget for one position. A parser rule that never matches."""
    state.env["budget"].consume_steps(1)
    if state.level > MAX_NESTING_LEVEL or len(state.src) > MAX_PARAGRAPH_CHARACTERS:
        raise _RenderLimitError
    return False


def has_allowed_url_scheme(url: str) -> bool:
    return url.lower().startswith(("https://", "http://", "mailto:"))


def _render_opening_tag(renderer: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    token = tokens[index]
    if token.type == "link_open":
        # Each use of a link reference repeats its URL.
        env["budget"].consume_steps(len(str(token.attrs["href"])) / LINK_CHARACTERS_PER_STEP)
        token.attrs |= {"rel": "noopener noreferrer nofollow", "target": "_blank", "title": token.attrs["href"]}
    elif token.type in ("th_open", "td_open"):
        # The content security policy allows no style attribute.
        token.attrs = {"class": "numeric"} if token.attrs.get("style") == "text-align:right" else {}
    else:
        token.attrs["dir"] = "auto"
    return renderer.renderToken(tokens, index, options, env)


def _render_heading_tag(renderer: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    # Rendered as paragraphs, to keep the model's headings out of the document outline.
    return '<p class="heading" dir="auto">' if tokens[index].nesting == 1 else "</p>"


_parser = MarkdownIt("js-default", {"breaks": True}).disable("image")
_parser.validateLink = has_allowed_url_scheme  # type: ignore[method-assign]
# `alt` also runs the rule on each line that another block rule scans for its end.
_parser.block.ruler.before(
    "table", "budget", _count_block_step, {"alt": ["paragraph", "reference", "blockquote", "list"]}
)
_parser.inline.ruler.before("text", "budget", _count_inline_step)
for _rule_name in ("link_open", "th_open", "td_open", "paragraph_open", "bullet_list_open", "ordered_list_open"):
    _parser.add_render_rule(_rule_name, _render_opening_tag)
for _rule_name in ("heading_open", "heading_close"):
    _parser.add_render_rule(_rule_name, _render_heading_tag)


def render_markdown(text: str) -> SafeString:
    """Render `text` as Markdown, or as plain text if that exceeds a limit. The parser alone can take quadratic time."""
    budget = _StepBudget(min(MAX_STEPS, BASE_STEP_LIMIT + STEPS_PER_CHARACTER * len(text)))
    try:
        html = mark_hidden_characters(_parser.render(text, {"budget": budget}))
    except _RenderLimitError:
        html = PLAIN_TEXT_NOTE_HTML + render_bidi_text(text)
    return SafeString(f'<div class="markdown">{html}</div>')
