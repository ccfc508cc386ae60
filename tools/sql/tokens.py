"""SQL tokenization and parameter binding.

Statements are split and reassembled but never translated, so each fragment keeps its original meaning. The SQL
that is sent is always rendered from the tokens, so it contains nothing that was not inspected.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

from tools.errors import ToolError
from tools.sql import limits

ParameterValue = str | int | float | bool | None
Parameters = list[ParameterValue] | dict[str, ParameterValue]

# Every non-ASCII character counts as a letter.
LETTER_PATTERN = r"(?:[A-Za-z_]|[^\x00-\x7f])"
COMMON_TOKEN_PATTERN = rf"""
    | (?P<word>{LETTER_PATTERN}(?:{LETTER_PATTERN}|[0-9$])*+)
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    | (?P<parameter>[$?][0-9]{{1,5}}|\?)
    | (?P<unclosed>['"]|/\*)
    | (?P<sign>::|.)"""
POSTGRESQL_TOKEN_PATTERN = re.compile(
    rf"""(?P<space>[ \t\n\r\f\v]+|--[^\n\r]*|/\*(?:(?!/\*).)*?\*/)
    | (?P<string>[eE]'(?:[^'\\]|\\.|'')*+'|'(?:[^']|'')*+'
        | (?P<tag>\$(?:{LETTER_PATTERN}(?:{LETTER_PATTERN}|[0-9])*+)?\$).*?(?:(?P=tag)|\Z))
    | (?P<quoted>"(?:[^"]|"")*+") | (?P<escaped>[uU]&") {COMMON_TOKEN_PATTERN}""",
    re.VERBOSE | re.DOTALL,
)
SQLITE_TOKEN_PATTERN = re.compile(
    rf"""(?P<space>[ \t\n\r\f]+|--[^\n]*|/\*.*?\*/)
    | (?P<string>'(?:[^']|'')*+')
    | (?P<quoted>"(?:[^"]|"")*+"|`(?:[^`]|``)*+`|\[[^\[\]]*\]) {COMMON_TOKEN_PATTERN}""",
    re.VERBOSE | re.DOTALL,
)
# Both databases fold the case of ASCII letters only.
ASCII_LOWERCASE_TABLE = str.maketrans(ascii_uppercase, ascii_lowercase)
BRACKET_DEPTH_DELTAS = {"(": 1, "[": 1, ")": -1, "]": -1}


class Token(NamedTuple):
    kind: str
    text: str
    has_leading_space: bool = True
    value: ParameterValue = None  # set for a bound parameter

    @property
    def keyword(self) -> str:
        """The lowercase text of a word or punctuation token, or "" for any other kind."""
        return self.text.translate(ASCII_LOWERCASE_TABLE) if self.kind in ("word", "sign") else ""

    @property
    def name(self) -> str:
        """The unquoted name of an identifier token, or "" for any other kind."""
        if self.kind == "quoted":
            return self.text[1:-1].replace(self.text[-1] * 2, self.text[-1])
        return self.keyword if self.kind == "word" else ""


Tokens = Sequence[Token]


def tokenize_sql(sql: str, token_pattern: re.Pattern[str]) -> list[Token]:
    tokens, has_leading_space = [], False
    for match in token_pattern.finditer(sql):
        if match.lastgroup == "unclosed":
            raise ToolError(
                f"`sql` has an unterminated {match[0]} or a nested comment at character {match.start() + 1}."
            )
        if match.lastgroup == "escaped":
            raise ToolError('`sql` has a U&"..." identifier, which is not supported. Use the unescaped identifier.')
        if match.lastgroup != "space":
            tokens.append(Token(match.lastgroup or "", match[0], has_leading_space))
        has_leading_space = match.lastgroup == "space"
    return tokens


class Statement:
    """One tokenized SQL statement. Each placeholder is stored as a parameter index between two NULs."""

    def __init__(self, sql: str, parameters: Parameters, token_pattern: re.Pattern[str]) -> None:
        if len(sql) > limits.MAX_STATEMENT_CHARACTERS:
            raise ToolError(
                f"`sql` has {len(sql):,} characters, which exceeds the limit of {limits.MAX_STATEMENT_CHARACTERS:,}."
            )
        if "\0" in sql:
            raise ToolError("`sql` must not contain a NUL character.")
        tokens = tokenize_sql(sql, token_pattern)
        while tokens and tokens[-1].keyword == ";":
            tokens.pop()
        if not tokens or any(token.keyword == ";" for token in tokens):
            raise ToolError("`sql` must contain exactly one statement.")
        if sum(BRACKET_DEPTH_DELTAS.get(token.keyword, 0) for token in tokens) or any(
            depth < 0 for depth in _iterate_bracket_depths(tokens)
        ):
            raise ToolError("`sql` has unbalanced parentheses or brackets.")
        self.values = list(parameters.values() if isinstance(parameters, dict) else parameters)
        self.tokens = _bind_placeholder_tokens(tokens, parameters, self.values)

    def bind_parameters(self, sql: str, prefix: str) -> tuple[str, list[ParameterValue]]:
        """Return `sql` with its placeholders numbered as `prefix`1, `prefix`2 and so on, and their values."""
        fragments = sql.split("\0")
        placeholder_numbers = {index: number for number, index in enumerate(dict.fromkeys(fragments[1::2]), 1)}
        fragments[1::2] = [f" {prefix}{placeholder_numbers[index]} " for index in fragments[1::2]]
        return "".join(fragments), [self.values[int(index)] for index in placeholder_numbers]


def _bind_placeholder_tokens(tokens: list[Token], parameters: Parameters, values: list[ParameterValue]) -> list[Token]:
    placeholder_indexes = [index for index, token in enumerate(tokens) if token.kind == "parameter"]
    # Tokens of the other placeholder styles are left as is: PostgreSQL has a ? operator, and slices such as [a:b].
    if isinstance(parameters, dict):
        indexes_by_name = {name: value_index for value_index, name in enumerate(parameters)}
        name_indexes = [
            index
            for index, token in enumerate(tokens)
            if get_keyword(tokens, index - 1) == ":" and not token.has_leading_space
        ]
        value_indexes = {
            index: indexes_by_name[tokens[index].text]
            for index in name_indexes
            if tokens[index].text in indexes_by_name
        }
    else:
        value_indexes = {
            index: int(tokens[index].text[1:]) - 1
            for index in placeholder_indexes
            if tokens[index].text[1:].isdecimal()
        }
        if parameters and not value_indexes:
            value_indexes = {
                index: value_index
                for value_index, index in enumerate(index for index in placeholder_indexes if tokens[index].text == "?")
            }
    has_unbound_number = any(
        index not in value_indexes and tokens[index].text[1:].isdecimal() for index in placeholder_indexes
    )
    if has_unbound_number or set(value_indexes.values()) != set(range(len(values))):
        raise ToolError(
            f"The placeholders in `sql` do not match `parameters` (length {len(values)}). "
            "Use ? or $1, $2... with a list, or :name with an object, and use every parameter."
        )
    for index, value_index in value_indexes.items():
        tokens[index] = tokens[index]._replace(kind="bound", text=f"\0{value_index}\0", value=values[value_index])
    colon_indexes = {index - 1 for index in value_indexes} if isinstance(parameters, dict) else set()
    return [
        token._replace(has_leading_space=True) if index - 1 in colon_indexes else token
        for index, token in enumerate(tokens)
        if index not in colon_indexes
    ]


def render_sql(tokens: Tokens) -> str:
    return "".join(" " * token.has_leading_space + token.text for token in tokens).strip(" ")


def render_sql_with_values(tokens: Tokens) -> str:
    return render_sql(
        [
            token._replace(text=json.dumps(token.value, ensure_ascii=False)) if token.kind == "bound" else token
            for token in tokens
        ]
    )


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def get_keyword(tokens: Tokens, index: int) -> str:
    return tokens[index].keyword if 0 <= index < len(tokens) else ""


def iterate_top_level_keywords(tokens: Tokens) -> Iterator[tuple[int, str]]:
    """Yield (index, keyword) for each of `tokens` at bracket depth 0, including the outermost brackets."""
    for index, depth in enumerate(_iterate_bracket_depths(tokens)):
        if not depth and get_keyword(tokens, index - 1) != ".":
            yield index, tokens[index].keyword


def get_keyword_index(tokens: Tokens, *keywords: str, skip_if: Callable[[int], Any] = lambda index: False) -> int:
    """Return the first index in `tokens` of any of `keywords` at bracket depth 0, or `len(tokens)` if none."""
    return next(
        (index for index, keyword in iterate_top_level_keywords(tokens) if keyword in keywords and not skip_if(index)),
        len(tokens),
    )


def split_tokens_on_commas(tokens: Tokens) -> list[Tokens]:
    """Split `tokens` at the commas at bracket depth 0."""
    comma_indexes = [index for index, keyword in iterate_top_level_keywords(tokens) if keyword == ","]
    return [
        tokens[start_index + 1 : end_index]
        for start_index, end_index in zip([-1, *comma_indexes], [*comma_indexes, len(tokens)], strict=True)
    ]


def is_parenthesized(tokens: Tokens) -> bool:
    return get_keyword(tokens, 0) == "(" and get_keyword_index(tokens, ")") == len(tokens) - 1


def get_called_functions(tokens: Tokens) -> set[str]:
    return {token.name for index, token in enumerate(tokens) if token.name and get_keyword(tokens, index + 1) == "("}


def _iterate_bracket_depths(tokens: Tokens) -> Iterator[int]:
    depth = 0
    for token in tokens:
        depth_delta = BRACKET_DEPTH_DELTAS.get(token.text, 0)
        yield depth + min(depth_delta, 0)
        depth += depth_delta
