"""Decoding of file bytes to text, and re-encoding with the original encoding and line endings."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

lazy import chardet

ENCODINGS_BY_BOM = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
# Only the Windows code pages: given all encodings, chardet often misdetects a short file as a rare one.
CODE_PAGES = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"]
CODE_PAGES += ["cp932", "cp949", "cp950", "gb18030"]
MAX_SAMPLE_LINES = 100_000
NON_ASCII_LINE_PATTERN = re.compile(rb"(?<![^\r\n])[^\r\n\x80-\xff]*+[^\r\n]+")
LINE_PATTERN = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")


@dataclass(frozen=True, slots=True)
class DecodedText:
    content: str
    encoding: str = "utf-8"
    byte_order_mark: bytes = b""

    @property
    def line_ending(self) -> str | None:
        """The line ending of `content`, or None if it has none or mixes several."""
        crlf_count = self.content.count("\r\n")
        counts_by_ending = {
            "\r\n": crlf_count,
            "\n": self.content.count("\n") - crlf_count,
            "\r": self.content.count("\r") - crlf_count,
        }
        used_endings = [ending for ending, count in counts_by_ending.items() if count]
        return used_endings[0] if len(used_endings) == 1 else None

    @property
    def notes(self) -> list[str]:
        return [] if self.encoding.startswith("utf") else [f"Not saved as UTF-8, and taken to be {self.encoding}."]

    def encode_content(self, errors: str = "strict") -> bytes:
        return self.byte_order_mark + self.content.encode(self.encoding, errors)


def decode_text(data: bytes) -> DecodedText | None:
    """Decode `data`, detecting its encoding. Return None if it is binary."""
    bom = next((bom for bom in ENCODINGS_BY_BOM if data.startswith(bom)), b"")
    encoding = ENCODINGS_BY_BOM.get(bom, "utf-8")
    try:
        decoded_text = DecodedText(data[len(bom) :].decode(encoding), encoding, bom)
    except UnicodeDecodeError:
        return None if bom or b"\0" in data else _decode_code_page(data)
    return None if "\0" in decoded_text.content else decoded_text


def _decode_code_page(data: bytes) -> DecodedText | None:
    # chardet reads only the start of its input, which in a long file may be all ASCII.
    non_ascii_lines = b"\n".join(match[0] for match in islice(NON_ASCII_LINE_PATTERN.finditer(data), MAX_SAMPLE_LINES))
    encoding = chardet.detect(non_ascii_lines, include_encodings=CODE_PAGES)["encoding"]
    return DecodedText(data.decode(encoding, errors="replace"), encoding) if encoding else None


def convert_line_endings(content: str, line_ending: str | None) -> str:
    return content.replace("\r\n", "\n").replace("\r", "\n").replace("\n", line_ending) if line_ending else content


def iterate_lines(content: str) -> Iterator[str]:
    """Split `content` after CR, LF and CRLF only. `str.splitlines` also splits at other characters."""
    return map(re.Match.group, LINE_PATTERN.finditer(content))
