"""Unified diffs in near-linear time. difflib's matching is quadratic or worse on long files.

Lines that occur once in each text are matched first, as in a patience diff. Between those anchors, each
difference ends at the nearest run of matching lines. The diff is always correct, but not always minimal.
"""

import difflib
import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator

# The largest window is tried first, so that a single blank line does not misalign the match.
MATCH_WINDOW_SIZES = (16, 3, 1)
NO_NEWLINE_MARKER = "\\ No newline at end of file"

IndexPair = tuple[int, int]


def compute_unified_diff(old_text: str, new_text: str) -> list[str]:
    """Return the unified diff hunks from `old_text` to `new_text` as lines, without the file header."""
    if all(text.count("\r\n") == text.count("\n") for text in (old_text, new_text)):
        old_text, new_text = old_text.replace("\r\n", "\n"), new_text.replace("\r\n", "\n")
    old_lines, new_lines = (io.StringIO(text, newline="").readlines() for text in (old_text, new_text))
    is_final_newline_changed = old_lines and new_lines and old_text.endswith("\n") != new_text.endswith("\n")
    diff_lines = []
    for hunk in _PatienceDiffMatcher(old_lines, new_lines).get_grouped_opcodes():
        diff_lines.append(
            f"@@ -{_format_hunk_range(hunk[0][1], hunk[-1][2])} +{_format_hunk_range(hunk[0][3], hunk[-1][4])} @@"
        )
        for tag, old_start, old_end, new_start, new_end in hunk:
            segments = (
                [(" ", old_lines[old_start:old_end])]
                if tag == "equal"
                else [("-", old_lines[old_start:old_end]), ("+", new_lines[new_start:new_end])]
            )
            for prefix, segment_lines in segments:
                diff_lines += [prefix + line.removesuffix("\n") for line in segment_lines]
                if is_final_newline_changed and segment_lines and not segment_lines[-1].endswith(("\n", "\r")):
                    diff_lines.append(NO_NEWLINE_MARKER)
    return diff_lines


def _format_hunk_range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


class _PatienceDiffMatcher(difflib.SequenceMatcher[str]):
    """A SequenceMatcher with precomputed matching blocks, so that difflib only groups them into hunks."""

    def __init__(self, old_lines: list[str], new_lines: list[str]) -> None:
        super().__init__()
        self.blocks: list[list[int]] = []
        old_index = new_index = 0
        for old_end, new_end in [*_find_anchors(old_lines, new_lines), (len(old_lines), len(new_lines))]:
            if old_index < old_end and new_index < new_end:
                for index_pair in _iterate_line_matches(
                    old_lines[old_index:old_end], new_lines[new_index:new_end], old_index, new_index, MATCH_WINDOW_SIZES
                ):
                    self._add_match(*index_pair)
            if old_end < len(old_lines):
                self._add_match(old_end, new_end)
            old_index, new_index = old_end + 1, new_end + 1
        self.blocks.append([len(old_lines), len(new_lines), 0])

    def _add_match(self, old_index: int, new_index: int) -> None:
        if (
            self.blocks
            and (last_block := self.blocks[-1])[0] + last_block[2] == old_index
            and last_block[1] + last_block[2] == new_index
        ):
            last_block[2] += 1
        else:
            self.blocks.append([old_index, new_index, 1])

    def get_matching_blocks(self) -> list[difflib.Match]:
        return [difflib.Match(*block) for block in self.blocks]


def _find_anchors(old_lines: list[str], new_lines: list[str]) -> list[IndexPair]:
    """Return the index pairs of the longest common subsequence of the unique lines of `old_lines` and `new_lines`."""
    old_counts, new_counts = Counter(old_lines), Counter(new_lines)
    new_index_by_line = {
        line: new_index for new_index, line in enumerate(new_lines) if new_counts[line] == 1 == old_counts.get(line)
    }
    index_pairs = [
        (old_index, new_index_by_line[line]) for old_index, line in enumerate(old_lines) if line in new_index_by_line
    ]
    tail_indexes: list[int] = []
    subsequence_lengths = []
    for _, new_index in index_pairs:
        subsequence_lengths.append(subsequence_length := bisect_left(tail_indexes, new_index))
        tail_indexes[subsequence_length : subsequence_length + 1] = [new_index]
    anchors: list[IndexPair] = []
    for index_pair, subsequence_length in zip(reversed(index_pairs), reversed(subsequence_lengths), strict=True):
        if subsequence_length == len(tail_indexes) - len(anchors) - 1:
            anchors.append(index_pair)
    return anchors[::-1]


def _iterate_line_matches(
    old_lines: list[str], new_lines: list[str], old_start: int, new_start: int, window_sizes: tuple[int, ...]
) -> Iterator[IndexPair]:
    old_index = new_index = 0
    while window_sizes and old_index < len(old_lines) and new_index < len(new_lines):
        if old_lines[old_index] == new_lines[new_index]:
            yield old_start + old_index, new_start + new_index
            old_index, new_index = old_index + 1, new_index + 1
        else:
            old_end, new_end = _find_next_match(old_lines, new_lines, old_index, new_index, window_sizes[0])
            yield from _iterate_line_matches(
                old_lines[old_index:old_end],
                new_lines[new_index:new_end],
                old_start + old_index,
                new_start + new_index,
                window_sizes[1:],
            )
            old_index, new_index = old_end, new_end


def _find_next_match(
    old_lines: list[str], new_lines: list[str], old_index: int, new_index: int, window_size: int
) -> IndexPair:
    """Return the indexes of the first `window_size` matching lines at or after `old_index` and `new_index`.

    Return the lengths of `old_lines` and `new_lines` if there is no match. The scan covers only the lines that
    the caller then skips, which keeps the total time linear.
    """
    if min(len(old_lines) - old_index, len(new_lines) - new_index) < window_size:
        return len(old_lines), len(new_lines)
    old_window_indexes: dict[tuple[str, ...], int] = {}
    new_window_indexes: dict[tuple[str, ...], int] = {}
    for offset in range(max(len(old_lines) - old_index, len(new_lines) - new_index) - window_size + 1):
        old_window = tuple(old_lines[old_index + offset : old_index + offset + window_size])
        new_window = tuple(new_lines[new_index + offset : new_index + offset + window_size])
        old_window_indexes.setdefault(old_window, old_index + offset)
        new_window_indexes.setdefault(new_window, new_index + offset)
        if old_window in new_window_indexes:
            return old_window_indexes[old_window], new_window_indexes[old_window]
        if new_window in old_window_indexes:
            return old_window_indexes[new_window], new_window_indexes[new_window]
    return len(old_lines), len(new_lines)
