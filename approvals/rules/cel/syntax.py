"""CEL's lexer and parser."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from approvals.rules.cel.values import TYPES_BY_NAME, EvaluationError, build_int, build_uint

MAX_DEPTH = 100
TOKEN_PATTERN = re.compile(
    r"""(?P<ignored>[\t\n\f\r ]+|//[^\n]*)"""
    r"""|(?P<string>[bB]?(?:[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"\r\n]*"|'[^'\r\n]*')"""
    r"""|"{3}(?:\\.|[^\\])*?"{3}|'{3}(?:\\.|[^\\])*?'{3}|"(?:\\.|[^\\"\r\n])*"|'(?:\\.|[^\\'\r\n])*'))"""
    r"""|(?P<double>\d*\.\d+(?:[eE][+-]?\d+)?|\d+[eE][+-]?\d+)|(?P<integer>(?:0x[\da-fA-F]+|\d+)[uU]?)"""
    r"""|(?P<name>\w+)|(?P<symbol>[<>=!]=|&&|\|\||.)""",
    re.DOTALL | re.ASCII,
)
ESCAPE_PATTERN = re.compile(r"\\([0-3][0-7]{2}|[xX][\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|.)", re.S | re.ASCII)
CHARACTERS_BY_ESCAPE = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))
CONSTANTS = {"true": True, "false": False, "null": None}
RESERVED_WORDS = {
    *("as", "break", "const", "continue", "else", "for", "function", "if", "import", "in", "let", "loop"),
    *("namespace", "package", "return", "var", "void", "while"),
}
BINARY_OPERATORS = [["||"], ["&&"], ["<", "<=", ">", ">=", "==", "!=", "in"], ["+", "-"], ["*", "/", "%"]]
PRECEDENCE_BY_OPERATOR = {name: precedence for precedence, names in enumerate(BINARY_OPERATORS, 1) for name in names}
MACROS = {"all", "exists", "exists_one", "existsOne", "map", "filter"}

NodeKind = Literal["literal", "variable", "select", "has", "list", "map", "call", "logical", "conditional", "macro"]


class Node:
    """A node of the syntax tree.

    `value` is a literal's value, or the name of the variable, field, function, operator or macro. A method's name
    starts with a dot, and its receiver is the first operand. A macro's operands are its collection, its variable and
    its expressions. A map's operands alternate between keys and values.
    """

    __slots__ = ("depth", "kind", "node_count", "operands", "value")

    def __init__(self, kind: NodeKind, value: Any, *operands: Node) -> None:
        self.kind, self.value, self.operands = kind, value, operands
        self.depth: int = 1 + max((operand.depth for operand in operands), default=0)
        self.node_count: int = 1 + sum(operand.node_count for operand in operands)

    def iterate_nodes(self) -> Iterator[Node]:
        yield self
        for operand in self.operands:
            yield from operand.iterate_nodes()


class Token(NamedTuple):
    kind: str | None
    text: str
    offset: int


class ParseError(Exception):
    def __init__(self, source: str, offset: int, description: str) -> None:
        line, column = source.count("\n", 0, offset) + 1, offset - source.rfind("\n", 0, offset)
        location = f"character {column}" if line == 1 else f"line {line}, character {column}"
        super().__init__(f"The condition has a CEL syntax error at {location}: {description}.")


@lru_cache(maxsize=2000)
def parse_expression(source: str) -> Node:
    """Return the syntax tree of `source`, or raise ParseError."""
    parser = _Parser(source)
    root = parser.parse_conditional()
    parser.require_token("")
    return root


class _Parser:
    def __init__(self, source: str) -> None:
        self.source, self.index, self.depth = source, 0, 0
        self.tokens = [
            Token(match.lastgroup, match[0], match.start())
            for match in TOKEN_PATTERN.finditer(source)
            if match.lastgroup != "ignored"
        ]
        self.tokens.append(Token("end", "", len(source)))

    @property
    def token(self) -> Token:
        return self.tokens[self.index]

    def build_error(self, description: str = "") -> ParseError:
        default = f"unexpected “{self.token.text[:100]}”" if self.token.text else "the expression ends too soon"
        return ParseError(self.source, self.token.offset, description or default)

    def accept_token(self, text: str) -> bool:
        if is_match := self.token.text == text:
            self.index += 1
        return is_match

    def require_token(self, text: str) -> None:
        if not self.accept_token(text):
            raise self.build_error()

    def require_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.build_error(f"the expression is nested more than {MAX_DEPTH} levels deep")

    def parse_conditional(self) -> Node:
        self.depth += 1
        self.require_depth(self.depth)
        node = self.parse_binary()
        if self.accept_token("?"):
            true_branch = self.parse_binary()
            self.require_token(":")
            node = Node("conditional", "?", node, true_branch, self.parse_conditional())
        self.depth -= 1
        self.require_depth(node.depth)
        return node

    def parse_binary(self, min_precedence: int = 1) -> Node:
        node = self.parse_unary()
        while (precedence := PRECEDENCE_BY_OPERATOR.get(operator := self.token.text, 0)) >= min_precedence:
            self.index += 1
            right = self.parse_binary(precedence + 1)
            if operator in ("&&", "||"):
                is_chain = (node.kind, node.value) == ("logical", operator)
                node = Node("logical", operator, *(node.operands if is_chain else [node]), right)
            else:
                node = Node("call", operator, node, right)
        return node

    def parse_unary(self) -> Node:
        operators = []
        while self.token.text in ("!", "-") and not self.is_at_negative_number():
            operators.append(self.token.text)
            self.index += 1
        node = self.parse_member()
        for operator in reversed(operators):
            node = Node("call", operator, node)
        return node

    def is_at_negative_number(self) -> bool:
        # The sign is part of the literal, as the smallest int has no positive counterpart.
        return self.token.text == "-" and self.tokens[self.index + 1].kind in ("integer", "double")

    def parse_member(self) -> Node:
        node = self.parse_primary()
        while True:
            if self.accept_token("["):
                key = self.parse_conditional()
                self.require_token("]")
                is_field = key.kind == "literal" and type(key.value) is str
                node = Node("select", key.value, node) if is_field else Node("call", "[]", node, key)
            elif self.accept_token("."):
                name = self.parse_name()
                node = self.parse_method(name, node) if self.accept_token("(") else _build_selection(name, node)
            else:
                return node

    def parse_method(self, name: str, receiver: Node) -> Node:
        arguments = self.parse_items(")")
        if name not in MACROS:
            return Node("call", f".{name}", receiver, *arguments)
        if len(arguments) not in ((2, 3) if name == "map" else (2,)) or arguments[0].kind != "variable":
            raise self.build_error(f"{name}() takes a variable name and an expression")
        return Node("macro", name, receiver, *arguments)

    def parse_primary(self) -> Node:
        if self.accept_token("("):
            node = self.parse_conditional()
            self.require_token(")")
            return node
        if self.accept_token("["):
            items = self.parse_items("]")
            if all(item.kind == "literal" for item in items):
                # One list object lets `in` reuse its index.
                return Node("literal", [item.value for item in items])
            return Node("list", "", *items)
        if self.accept_token("{"):
            return Node("map", "", *self.parse_items("}"))
        if self.token.kind in ("string", "integer", "double") or self.token.text in (*CONSTANTS, "-"):
            return self.parse_literal()
        root_prefix = "." if self.accept_token(".") else ""
        if self.token.text in RESERVED_WORDS:
            raise self.build_error(f"“{self.token.text}” is a reserved word")
        name = self.parse_name()
        if not self.accept_token("("):
            return Node("variable", root_prefix + name)
        arguments = self.parse_items(")")
        if name != "has":
            return Node("call", name, *arguments)
        if len(arguments) != 1 or arguments[0].kind != "select":
            raise self.build_error("has() takes one field, such as input.amount")
        return Node("has", arguments[0].value, *arguments[0].operands)

    def parse_name(self) -> str:
        token = self.token
        if token.kind != "name" or token.text in (*CONSTANTS, "in"):
            raise self.build_error()
        self.index += 1
        return token.text

    def parse_items(self, closing_token: str) -> list[Node]:
        items = []
        while not self.accept_token(closing_token):
            items.append(self.parse_conditional())
            if closing_token == "}":
                self.require_token(":")
                items.append(self.parse_conditional())
            if self.token.text != closing_token:
                self.require_token(",")
        return items

    def parse_literal(self) -> Node:
        sign = -1 if self.accept_token("-") else 1
        kind, text, _ = self.token
        value: Any
        try:
            if kind == "integer":
                number = sign * int(text.rstrip("uU"), 16 if "x" in text else 10)
                value = build_uint(number) if text[-1] in "uU" else build_int(number)
            elif kind == "double":
                value = sign * float(text)
            else:
                value = _decode_string_literal(text) if kind == "string" else CONSTANTS[text]
        except ValueError, OverflowError, EvaluationError:
            description = "the string has an invalid escape sequence" if kind == "string" else "the number is too large"
            raise self.build_error(description) from None
        self.index += 1
        return Node("literal", value)


def _build_selection(name: str, operand: Node) -> Node:
    """Return the selection of the field `name`, or a variable if `name` completes a qualified type name."""
    if operand.kind == "select" and operand.operands[0].kind == "variable":
        qualified_name = f"{operand.operands[0].value}.{operand.value}.{name}"
        if qualified_name.removeprefix(".") in TYPES_BY_NAME:
            return Node("variable", qualified_name)
    return Node("select", name, operand)


def _decode_string_literal(token_text: str) -> str | bytes:
    quoted_text = token_text.lstrip("bBrR")
    prefix = token_text.removesuffix(quoted_text).lower()
    quote_length = 3 if quoted_text.startswith(('"""', "'''")) else 1
    text, is_bytes = quoted_text[quote_length:-quote_length], "b" in prefix

    def decode_escape(match: re.Match[str]) -> str:
        escape = match[1]
        if escape in CHARACTERS_BY_ESCAPE:
            return CHARACTERS_BY_ESCAPE[escape]
        if len(escape) == 1 or (is_bytes and escape[0] in "uU"):
            raise ValueError(f"Invalid escape sequence {match[0]}.")
        return chr(int(escape, 8) if escape[0].isdigit() else int(escape[1:], 16))

    # Latin-1 maps each byte to one character, so an escape in a bytes literal yields one byte.
    text = text.encode().decode("latin-1") if is_bytes else text
    text = text if "r" in prefix else ESCAPE_PATTERN.sub(decode_escape, text)
    # The round trip through UTF-8 rejects surrogates.
    return text.encode("latin-1") if is_bytes else text.encode().decode()
