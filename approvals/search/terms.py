"""Tokenization of text in any script into index terms, identical on both databases.

A word is delimited by whitespace, such as ORD-10482. Its tokens are its letter sequences, its digit sequences,
and each character of a script that is written without spaces. The index contains every token and every bigram
(pair of adjacent tokens), so any contiguous sequence of a word's tokens matches it.

Terms are stored, so a change here requires rebuilding the index.
"""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, pairwise

JOINING_PUNCTUATION = "-_./:@#+'"
UNSPACED_SCRIPT_RANGES = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer
    "\u3005-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"  # Chinese, Japanese, Korean
)
# A hash or key (24 or more alphanumerics) is one token: its fragments would bloat the index and are never queried.
TOKEN_PATTERN = re.compile(
    f"[a-z0-9]{{24,}}|[0-9]+|[{UNSPACED_SCRIPT_RANGES}]|[^0-9{re.escape(JOINING_PUNCTUATION)}{UNSPACED_SCRIPT_RANGES}]+"
)
# Hebrew and Arabic attach particles such as "and", "the" and "in" as prefixes.
PARTICLE_PATTERN = re.compile("(?:ال|لل|[ובהלמשכوفبكل])(?=...)")
JSON_ESCAPE_PATTERN = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\[nrt])+")
CHARACTER_EQUIVALENTS = dict(zip("ıłøđךםןףץ’", "ilodכמנפצ'", strict=True)) | {"\u0640": ""}
MAX_TOKEN_LENGTH = 40
MIN_PREFIX_LENGTH = 3


class _FoldingTable(dict[int, str]):
    """Lazy `str.translate` table that removes case, accents and invisible characters, and maps separators to spaces."""

    def __missing__(self, code_point: int) -> str:
        text = chr(code_point).casefold()
        # In Indic and East Asian scripts, combining marks are significant, so they are kept.
        if code_point < 0x900 or 0x1E00 <= code_point < 0x2000:
            text = "".join(
                character for character in unicodedata.normalize("NFD", text) if not unicodedata.combining(character)
            )
        self[code_point] = folded_text = "".join(map(_normalize_character, text))
        return folded_text


def _normalize_character(character: str) -> str:
    category = unicodedata.category(character)
    if character in CHARACTER_EQUIVALENTS:
        return CHARACTER_EQUIVALENTS[character]
    if category == "Nd":
        return str(unicodedata.decimal(character))
    if category[0] in "LMN" or character in JOINING_PUNCTUATION:
        return character
    return {"Cf": "", "Pd": "-"}.get(category, " ")


_FOLDING_TABLE = _FoldingTable()


def _split_words(text: str) -> list[str]:
    return unicodedata.normalize("NFKC", text).translate(_FOLDING_TABLE).split()


def extract_terms(texts: Iterable[str]) -> Iterable[str]:
    """Return the distinct terms of `texts`, in order of first occurrence."""
    text = " ".join(texts)
    # A backslash may start a JSON escape or be part of a path, so index both the raw and the unescaped text.
    if JSON_ESCAPE_PATTERN.search(text):
        text += " " + JSON_ESCAPE_PATTERN.sub(lambda match: json.loads(f'"{match[0]}"'), text)
    words = dict.fromkeys(_split_words(text))
    return dict.fromkeys(
        chain.from_iterable(
            [_build_word_terms_cached(word) if len(word) < 30 else _build_word_terms(word) for word in words]
        )
    )


def parse_query_terms(query: str) -> list[list[str]]:
    """Return the terms that an entry must contain for each word of `query`. A trailing `*` marks a prefix match."""
    term_groups = []
    for word in dict.fromkeys(_split_words(query)):
        if len(tokens := _tokenize_word(word)) > 1:
            term_groups.append(_build_bigrams(tokens))
        elif tokens:
            is_prefix = len(tokens[0]) >= MIN_PREFIX_LENGTH and not tokens[0].isdigit()
            term_groups.append([tokens[0] + "*" * is_prefix])
    return term_groups


@lru_cache(maxsize=2000)
def build_facet(name: str, value: str) -> str:
    """Return the index term for the attribute `name` with `value`. It never collides with a text term."""
    return "__" + hashlib.sha256(ascii((name, value)).encode()).hexdigest()[:16]


def _tokenize_word(word: str) -> list[str]:
    return [token[:MAX_TOKEN_LENGTH] for token in TOKEN_PATTERN.findall(word)]


def _build_bigrams(tokens: list[str]) -> list[str]:
    return [f"_{token}_{next_token}" for token, next_token in pairwise(tokens)]


def _strip_particles(token: str) -> Iterator[str]:
    for _ in range(3):
        if not (particle_match := PARTICLE_PATTERN.match(token)):
            return
        yield (token := token[particle_match.end() :])


def _build_word_terms(word: str) -> list[str]:
    tokens = _tokenize_word(word)
    stems = [] if word.isascii() else [stem for token in tokens for stem in _strip_particles(token)]
    return tokens + _build_bigrams(tokens) + stems


_build_word_terms_cached = lru_cache(maxsize=10_000)(_build_word_terms)
