"""The context that a tool receives with each call."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tools.errors import ToolError
from tools.previews import Preview

if TYPE_CHECKING:
    from tools.files.paths import ResolvedPath


@dataclass(frozen=True, slots=True)
class Grants:
    """The databases, shared folders and hosts that an admin has granted to the agent."""

    databases: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()


class FileRules:
    """The rules on `read_file`, as they apply to one call. This base class has none; the gate subclasses it."""

    def is_restricted(self, path: str) -> bool:
        """Return True if a deny or review rule matches `path`. A preview must then show nothing of its content."""
        return False

    def can_read(self, path: str | ResolvedPath) -> bool:
        """Return True if `path` is not restricted, or the call is executing with the approvals that it requires."""
        return True

    def can_read_sheet(self, path: ResolvedPath, sheet_name: str) -> bool:
        """Return True if the call has the approvals that it would require with `sheet=sheet_name`."""
        return True

    def require_readable(self, path: str) -> None:
        if not self.can_read(path):
            raise ToolError(f"A rule on read_file withholds {path} from this call.")

    def compute_digest(self, path: str, data: bytes) -> str:
        """Return a digest of `data`, the content of `path`, that a preview may contain."""
        return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True, slots=True)
class ToolContext:
    # The directory of the run's files. It is created by the first write.
    workspace: Path
    # The same for every attempt at one call, and different for every other call.
    idempotency_key: str
    grants: Grants = field(default_factory=Grants)
    # None while previewing, and for a tool without a preview.
    approved_preview: Preview | None = None
    file_rules: FileRules = field(default_factory=FileRules, compare=False)
