"""Parsing of a write statement into the clauses from which a prediction builds its queries."""

from dataclasses import dataclass

from tools.sql.tokens import Tokens, get_keyword, get_keyword_index, iterate_top_level_keywords

WRITE_KEYWORDS = ("insert", "update", "delete", "merge", "replace")
READ_KEYWORDS = ("select", "values", "table")
CLAUSE_KEYWORDS = ("set", "using", "where", "returning", "order", "limit", "indexed", "not")


@dataclass(frozen=True)
class WriteStatement:
    """The clauses of a write statement.

    `ctes` `verb` `modifier` table `alias` `body` FROM `joined_tables` WHERE `where` RETURNING ...
    """

    ctes: Tokens
    verb: str
    modifier: str  # "only", or the keyword after SQLite's OR
    alias: Tokens
    body: Tokens
    joined_tables: Tokens
    where: Tokens

    @property
    def is_replace(self) -> bool:
        return "replace" in (self.verb, self.modifier)

    @property
    def is_conditional(self) -> bool:
        """Whether the action on each row depends on the existing rows, as in an upsert."""
        has_conflict_clause = any(
            keyword == "on" and get_keyword(self.body, index + 1) == "conflict"
            for index, keyword in iterate_top_level_keywords(self.body)
        )
        return self.verb == "merge" or self.is_replace or self.modifier == "ignore" or has_conflict_clause


def get_verb_index(tokens: Tokens) -> int:
    """Return the index in `tokens` of the statement's main keyword, after any WITH clause."""
    if get_keyword(tokens, 0) != "with":
        return 0
    return get_keyword_index(
        tokens,
        *WRITE_KEYWORDS,
        *READ_KEYWORDS,
        skip_if=lambda index: get_keyword(tokens, index - 1) in ("with", "recursive", ","),
    )


def parse_main_write(tokens: Tokens) -> WriteStatement | None:
    verb_index = get_verb_index(tokens)
    if (verb := get_keyword(tokens, verb_index)) not in WRITE_KEYWORDS:
        return None
    index, modifier = verb_index + 1, ""
    if get_keyword(tokens, index) == "or":
        index, modifier = index + 2, get_keyword(tokens, index + 1)
    index += get_keyword(tokens, index) in ("into", "from")
    if get_keyword(tokens, index) == "only":
        index, modifier = index + 1, "only"
    # Skip the table's name, which PostgreSQL also accepts as `ONLY (name)` and `name *`.
    index += 1 + (get_keyword(tokens, index) == "(")
    while get_keyword(tokens, index) == ".":
        index += 2
    remaining_tokens = tokens[index + (get_keyword(tokens, index) in (")", "*")) :]
    alias_tokens: Tokens = ()
    if get_keyword(remaining_tokens, 0) == "as":
        alias_tokens, remaining_tokens = remaining_tokens[1:2], remaining_tokens[2:]
    elif (
        verb in ("update", "delete")
        and remaining_tokens
        and remaining_tokens[0].name
        and remaining_tokens[0].keyword not in CLAUSE_KEYWORDS
    ):
        alias_tokens, remaining_tokens = remaining_tokens[:1], remaining_tokens[1:]
    body_tokens, _ = _split_tokens_at_keyword(remaining_tokens, "returning")
    joined_tables: Tokens = ()
    where_tokens: Tokens = ()
    if verb in ("update", "delete"):
        body_tokens, where_tokens = _split_tokens_at_keyword(body_tokens, "where")
        body_tokens, joined_tables = _split_tokens_at_keyword(body_tokens, "from" if verb == "update" else "using")
    return WriteStatement(tokens[:verb_index], verb, modifier, alias_tokens, body_tokens, joined_tables, where_tokens)


def parse_all_writes(tokens: Tokens) -> list[WriteStatement]:
    """Return the writes in the WITH clause of `tokens`, followed by the main write.

    PostgreSQL allows writes only in a top-level WITH clause.
    """
    ctes = tokens[: get_verb_index(tokens)]
    bracket_indexes = [index for index, keyword in iterate_top_level_keywords(ctes) if keyword in ("(", ")")]
    bracket_pairs = zip(bracket_indexes[::2], bracket_indexes[1::2], strict=True)
    cte_bodies = [
        ctes[start_index + 1 : end_index]
        for start_index, end_index in bracket_pairs
        if get_keyword(ctes, start_index - 1) in ("as", "materialized")
    ]
    return [write for statement_tokens in [*cte_bodies, tokens] if (write := parse_main_write(statement_tokens))]


def _split_tokens_at_keyword(tokens: Tokens, keyword: str) -> tuple[Tokens, Tokens]:
    index = get_keyword_index(
        tokens, keyword, skip_if=lambda index: keyword == "from" and get_keyword(tokens, index - 1) == "distinct"
    )
    return tokens[:index], tokens[index + 1 :]
