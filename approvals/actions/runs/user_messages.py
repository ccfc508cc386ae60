"""Conversion of a person's prompt and attachments into a transcript message."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import UUID

from django.db import InterfaceError, OperationalError, connection
from django.db.models import Sum
from django.db.models.functions import Length

from approvals.actions.site.data_directory import find_data_directory_problem
from approvals.actions.validation import MAX_TASK_CHARACTERS, validate_text
from approvals.gate.errors import ActionError, InvalidInputError
from approvals.models import Event
from tools import ToolError, files

MAX_ATTACHMENTS = 20
# Base64-encoded, the attachments must fit the 32 MB request limit of both Sayso and the Messages API.
MAX_ATTACHMENT_BYTES = 20 * 2**20
# Each request contains the whole transcript. PDFs and images are accepted up to this size; text may exceed it.
MAX_TRANSCRIPT_CHARACTERS = 29_000_000

Json = dict[str, Any]


class AttachmentStorageError(ActionError):
    status = 507

    def __init__(self, reason: str) -> None:
        super().__init__(f"The attachments could not be stored, so nothing was submitted. {reason}")


@dataclass(frozen=True)
class Attachment:
    name: str
    data: bytes


class UserMessage:
    """A prompt with attachments, validated on construction. No file is written until `save_attachments`."""

    def __init__(self, prompt: str, attachments: Sequence[Attachment]) -> None:
        self.prompt = validate_text("prompt", prompt, MAX_TASK_CHARACTERS, required=True)
        if len(attachments) > MAX_ATTACHMENTS:
            raise InvalidInputError(
                {"attachments": f"attachments has {len(attachments):,} files; the maximum is {MAX_ATTACHMENTS}."}
            )
        if sum(len(attachment.data) for attachment in attachments) > MAX_ATTACHMENT_BYTES:
            raise InvalidInputError(
                {"attachments": f"The total size of attachments must not exceed {MAX_ATTACHMENT_BYTES // 2**20} MB."}
            )
        for attachment in attachments:
            validate_text("attachments", attachment.name, 1000)
        try:
            self.media_blocks = [
                block
                for attachment in attachments
                if (block := files.build_media_block(attachment.name, attachment.data))
            ]
        except ToolError as error:
            raise InvalidInputError({"attachments": str(error)}) from None
        self.attachments = attachments
        self.saved_attachments: list[Json] = []
        self._is_new_workspace = False

    def require_transcript_capacity(self, run_id: UUID) -> None:
        """Raise InvalidInputError if `media_blocks` would make the transcript of `run_id` exceed its size limit.

        The limit is MAX_TRANSCRIPT_CHARACTERS. A transcript is append-only, so once the API rejects it as too
        large, the run can never continue.
        """
        if not self.media_blocks:
            return
        transcript_characters = (
            Event.objects.filter(run_id=run_id).aggregate(size=Sum(Length("message_json")))["size"] or 0
        )
        if (
            transcript_characters + sum(len(block["source"]["data"]) for block in self.media_blocks)
            > MAX_TRANSCRIPT_CHARACTERS
        ):
            raise InvalidInputError(
                {
                    "attachments": "With the PDF and image attachments, the transcript would exceed "
                    f"{MAX_TRANSCRIPT_CHARACTERS:,} characters. Submit a new task."
                }
            )

    def save_attachments(self, workspace: Path) -> None:
        """Write the attachments to `workspace`, skipping those that are already saved.

        Call it inside `discard_attachments_on_error`, as it raises AttachmentStorageError if a write fails.
        """
        # A write would succeed in a wrong data directory, and would recreate a deleted one.
        if self.attachments and (problem := find_data_directory_problem()):
            raise AttachmentStorageError(problem)
        for attachment in self.attachments[len(self.saved_attachments) :]:
            self._is_new_workspace |= not workspace.exists()
            try:
                file_name = files.save_attachment(workspace, attachment.name, attachment.data)
            except ToolError as error:
                raise AttachmentStorageError(str(error)) from error
            self.saved_attachments.append(
                {
                    "name": file_name,
                    "bytes": len(attachment.data),
                    "sha256": hashlib.sha256(attachment.data).hexdigest(),
                }
            )

    @contextmanager
    def discard_attachments_on_error(self, workspace: Path) -> Iterator[None]:
        """Delete the attachments saved in `workspace` if the block raises, unless it may have committed."""
        try:
            yield
        except Exception as error:
            # A lost connection to PostgreSQL can hide a successful commit.
            if not (isinstance(error, OperationalError | InterfaceError) and connection.vendor == "postgresql"):
                self.discard_attachments(workspace)
            raise

    def discard_attachments(self, workspace: Path) -> None:
        for attachment in self.saved_attachments:
            with suppress(OSError):
                (workspace / attachment["name"]).unlink()
        if self._is_new_workspace:
            with suppress(OSError):
                workspace.rmdir()

    @property
    def message(self) -> Json:
        """Return the transcript message. Its first text block is the prompt."""
        content_blocks = [*self.media_blocks, {"type": "text", "text": self.prompt}]
        if self.saved_attachments:
            attachment_summary = ", ".join(
                f"{attachment['name']} ({attachment['bytes']:,} bytes)" for attachment in self.saved_attachments
            )
            content_blocks.append({"type": "text", "text": f"Attached, in your folder: {attachment_summary}"})
        return {"role": "user", "content": content_blocks}
