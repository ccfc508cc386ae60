"""Text rendering that marks hidden characters and isolates right-to-left words from the surrounding text."""

import json
import re
from html import escape

from django.utils.safestring import SafeString

_EMOJI_RANGES = (
    "\u00a9\u00ae\u203c\u2049\u2122\u2139\u2194-\u21aa\u231a-\u27bf\u2934\u2935\u2b05-\u2b55\U0001f000-\U0001faff"
)
# Control characters, non-ASCII spaces, default-ignorable code points, surrogates and private use areas.
_INVISIBLE_RANGES = (
    "\x00-\x08\x0b-\x1f\x7f-\xa0\xad\u034f\u061c\u115f\u1160\u1680\u17b4\u17b5\u180b-\u180f\u2000-\u200f\u2028-\u202f"
    "\u205f-\u206f\u2800\u3164\ud800-\uf8ff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\uffff\U00013430-\U0001343f"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U0010ffff"
)
# Excludes the CR of a CRLF, and the variation selectors and zero-width joiners in emoji sequences.
_HIDDEN_PATTERN = re.compile(
    f"[{_INVISIBLE_RANGES}](?<!\r(?=\n))(?<![{_EMOJI_RANGES}]\ufe0f)(?<![0-9#*]\ufe0f(?=\u20e3))"
    f"(?<![{_EMOJI_RANGES}]\u200d(?=[{_EMOJI_RANGES}]))(?<![{_EMOJI_RANGES}]\ufe0f\u200d(?=[{_EMOJI_RANGES}]))"
)
_RTL_RANGES = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"
_RTL_WORDS_PATTERN = re.compile(f"[{_RTL_RANGES}]+(?: +[{_RTL_RANGES}]+)*")
_LETTER_PATTERN = re.compile(r"[^\W\d_]")


def _format_code_point(match: re.Match[str]) -> str:
    return f"U+{ord(match[0]):04X}"


def mark_hidden_characters(html: str) -> str:
    return _HIDDEN_PATTERN.sub(
        lambda match: f'<span class="code-point" dir="ltr">{_format_code_point(match)}</span>', html
    )


def escape_hidden_characters(text: str) -> str:
    """Replace the hidden characters in `text` with `[U+XXXX]`, for use as plain text. Does not escape HTML."""
    return _HIDDEN_PATTERN.sub(lambda match: f"[{_format_code_point(match)}]", text)


def has_hidden_characters(value: object) -> bool:
    """Return True if `value`, or any key or string nested in it, contains a hidden character."""
    if isinstance(value, dict):
        return has_hidden_characters([*value, *value.values()])
    if isinstance(value, list):
        return any(map(has_hidden_characters, value))
    return isinstance(value, str) and bool(_HIDDEN_PATTERN.search(value))


def format_escaped_json(value: object) -> str:
    """Return `value` as indented JSON, with hidden characters escaped and other non-ASCII characters unescaped."""
    return _HIDDEN_PATTERN.sub(
        lambda match: json.dumps(match[0])[1:-1], json.dumps(value, ensure_ascii=False, indent=2)
    )


def render_ltr_text(text: str) -> str:
    """Return `text` as HTML that keeps left-to-right order, even if it contains right-to-left words."""
    html = escape(text, quote=False)
    return (
        html
        if html.isascii() and html.isprintable()
        else _RTL_WORDS_PATTERN.sub(r"<bdi>\g<0></bdi>", mark_hidden_characters(html))
    )


def render_bidi_text(text: str) -> SafeString:
    """Return `text` as HTML in which each line has the direction of its first letter."""
    html = (
        render_ltr_text(text)
        if text.isascii()
        else "\n".join(map(_render_bidi_line, text.replace("\r\n", "\n").split("\n")))
    )
    return SafeString(f'<bdi class="text">{html}</bdi>')


def _render_bidi_line(line: str) -> str:
    first_letter = _LETTER_PATTERN.search(line)
    return (
        mark_hidden_characters(escape(line, quote=False))
        if first_letter and _RTL_WORDS_PATTERN.match(first_letter[0])
        else render_ltr_text(line)
    )
