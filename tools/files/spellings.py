"""The alternative spellings of a file's path, so that a rule on one spelling holds for all of them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from tools.files.paths import ResolvedPath, get_shared_folders

# A path component that no rule names.
MASK_COMPONENT = "\ufffd"


class Spelling(NamedTuple):
    path: str
    # `path` with MASK_COMPONENT for each component that differs from the requested path.
    masked_path: str


class SpellingFinder:
    """Lists the paths of one file: through each root that contains it, and in each Unicode normal form."""

    def __init__(self, workspace: Path) -> None:
        # Includes shared folders that are not granted, because a rule may name a file through any of them.
        roots = {"": workspace} | get_shared_folders()
        self._root_parts_by_name = {name: root.resolve().parts for name, root in roots.items()}

    def list_other_spellings(self, requested_path: str, resolved_path: ResolvedPath) -> list[Spelling]:
        """Return the spellings of `resolved_path` other than the normalized `requested_path`."""
        masked_paths_by_path: dict[str, str] = {}
        requested_parts = requested_path.split("/")[bool(resolved_path.shared_folder) :]
        for root_name, parts in self._iterate_relative_parts(resolved_path):
            path = "/".join(filter(None, (root_name, *parts)))
            if path == requested_path and path.isascii():
                continue
            masked_root_name = root_name if root_name in ("", resolved_path.shared_folder) else MASK_COMPONENT
            # Right-aligned, because the paths through two roots end in the same components.
            aligned_parts = ([""] * len(parts) + requested_parts)[-len(parts) :]
            for spelled_parts in (parts, *([normalize(form, part) for part in parts] for form in ("NFC", "NFD"))):
                masked_parts = [
                    part if part == requested_part else MASK_COMPONENT
                    for part, requested_part in zip(spelled_parts, aligned_parts, strict=True)
                ]
                masked_paths_by_path["/".join(filter(None, (root_name, *spelled_parts)))] = "/".join(
                    filter(None, (masked_root_name, *masked_parts))
                )
        masked_paths_by_path.pop(requested_path, None)
        return [Spelling(*item) for item in masked_paths_by_path.items()]

    def _iterate_relative_parts(self, resolved_path: ResolvedPath) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Yield the name of each root that contains `resolved_path`, with the components below that root."""
        absolute_parts = self._root_parts_by_name[resolved_path.shared_folder] + resolved_path.parts
        for root_name, root_parts in self._root_parts_by_name.items():
            if len(absolute_parts) > len(root_parts) and absolute_parts[: len(root_parts)] == root_parts:
                yield root_name, absolute_parts[len(root_parts) :]
