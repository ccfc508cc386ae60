"""Escaping of the CSV cells that a spreadsheet would evaluate as formulas.

A spreadsheet takes the separator from the user's locale, not from the file. So any separator may start a cell.
"""

import re

from tools.files.text import iterate_lines

FORMULA_PATTERN = re.compile(
    r"""
    (?:^|(?<=[,;\t]))\ufeff?"?
    (?=
        \ *[=\uff1d]
      | [@\uff0b\uff0d\uff20]
      | [-+](?!(?:[\d.$€£(][\w\ \xa0.$€£%'-]*+|[\d\ ().-]*+)"?(?:[,;\t\r\n]|$))  # but an amount or a phone number
      | [-+][\d.]++,\d[^,;]*[A-Za-z][(|!]  # one cell where the comma is the decimal sign
    )
    """,
    re.VERBOSE,
)


def escape_formulas(content: str, old_content: str) -> tuple[str, list[int]]:
    """Return `content` with an apostrophe before each formula, and the numbers of the escaped lines.

    Lines that also occur in `old_content` are not escaped.
    """
    old_lines = {line.rstrip("\r\n") for line in iterate_lines(old_content)}
    lines, line_numbers = list(iterate_lines(content)), []
    for index, line in enumerate(lines):
        if line.rstrip("\r\n") not in old_lines and FORMULA_PATTERN.search(line):
            lines[index] = FORMULA_PATTERN.sub(r"\g<0>'", line)
            line_numbers.append(index + 1)
    return "".join(lines), line_numbers
