"""Validation and encoding of an outgoing email. The preview and the sent message use the same values."""

import hashlib
import mimetypes
import os
import re
from dataclasses import dataclass
from email import policy
from email.header import Header
from email.message import EmailMessage
from email.utils import formatdate
from typing import NamedTuple

lazy import idna

from tools import previews
from tools.context import ToolContext
from tools.errors import ToolError
from tools.files.paths import UNSAFE_CHARACTER_PATTERN, ResolvedPath, resolve_path

# Base64 makes this about 20 MB, which the large providers accept.
MAX_ATTACHMENT_BYTES = 15_000_000
NAME_AND_ADDRESS_PATTERN = re.compile(r"([^<>]*)<([^<>]*)>")
ATOM_PATTERN = r"[\w!#$&'*+/=?^`{|}~-]+"  # excludes %, which some servers use to relay to another domain
LOCAL_PART_PATTERN = re.compile(rf"{ATOM_PATTERN}(?:\.{ATOM_PATTERN})*")
# email.header folds the headers, because email.policy's refolding can drop spaces and quotes in non-ASCII text.
SERIALIZATION_POLICY = policy.SMTP.clone(refold_source="none")


@dataclass(frozen=True, slots=True)
class Mailbox:
    name: str
    address: str

    def __str__(self) -> str:
        return f"{self.name} <{self.address}>" if self.name else self.address

    @property
    def domain(self) -> str:
        return self.address.rpartition("@")[2]

    @property
    def header_value(self) -> str:
        if not self.name:
            return self.address
        is_plain_ascii = re.fullmatch(r"[A-Za-z0-9 .,'()-]+", self.name)
        return (
            f'"{self.name}" <{self.address}>' if is_plain_ascii else f"{_encode_header(self.name)}\n <{self.address}>"
        )


def validate_single_line(text: str) -> str:
    if UNSAFE_CHARACTER_PATTERN.search(text):
        raise ValueError("it must be one line, with no control characters")
    return text.strip()


def parse_mailbox(text: str) -> Mailbox:
    """Parse `text` as one mailbox, or raise ValueError. The domain is IDNA-encoded, which exposes homographs."""
    text = validate_single_line(text)
    display_name, address = (
        map(str.strip, match.groups()) if (match := NAME_AND_ADDRESS_PATTERN.fullmatch(text)) else ("", text)
    )
    display_name = "" if display_name.strip('" ') == address else display_name.strip('" ')
    local_part, _, domain = address.rpartition("@")
    if (
        "@" in display_name
        or not LOCAL_PART_PATTERN.fullmatch(local_part)
        or "=?" in local_part
        or len(local_part.encode()) > 64
    ):
        raise ValueError("give one address, as name@example.com or Name <name@example.com>")
    try:
        return Mailbox(display_name, f"{local_part}@{idna.encode(domain, uts46=True).decode().removesuffix('.')}")
    except idna.IDNAError:
        raise ValueError(f"{domain!r} is not a domain name") from None


def get_sender_mailbox() -> Mailbox:
    try:
        return parse_mailbox(os.environ.get("EMAIL_FROM") or "sayso@localhost")
    except ValueError as error:
        raise ToolError(f"The setting EMAIL_FROM is wrong: {error}.") from None


class AttachedFile(NamedTuple):
    data: bytes
    digest: str


def read_attachments(context: ToolContext, paths: list[str]) -> dict[ResolvedPath, AttachedFile]:
    attachments: dict[ResolvedPath, AttachedFile] = {}
    for path in paths:
        resolved_path = resolve_path(context, path)
        data = resolved_path.read(MAX_ATTACHMENT_BYTES)
        attachments[resolved_path] = AttachedFile(data, context.file_rules.compute_digest(path, data))
        if sum(len(file.data) for file in attachments.values()) > MAX_ATTACHMENT_BYTES:
            raise ToolError(f"The attachments may have {MAX_ATTACHMENT_BYTES:,} bytes in all.")
        if "=?" in resolved_path.name:
            raise ToolError(f"{resolved_path} would arrive under another name. Attach a file without '=?' in its name.")
    return attachments


@dataclass(frozen=True, slots=True)
class OutgoingEmail:
    sender: Mailbox
    to: list[Mailbox]
    cc: list[Mailbox]
    subject: str
    body: str
    attachments: dict[ResolvedPath, AttachedFile]

    @property
    def recipients(self) -> list[str]:
        return list(dict.fromkeys(mailbox.address for mailbox in self.to + self.cc))

    def build_preview(self) -> previews.Preview:
        return previews.email(
            sender=str(self.sender),
            to=list(map(str, self.to)),
            cc=list(map(str, self.cc)),
            subject=self.subject,
            body=self.body,
            attachments=[
                f"{resolved_path} ({len(file.data):,} bytes)" for resolved_path, file in self.attachments.items()
            ],
        ) + previews.facts(
            addresses=self.recipients,
            domains=sorted({mailbox.domain for mailbox in self.to + self.cc}),
            sha256=[file.digest for file in self.attachments.values()],
        )

    def compute_message_id(self, idempotency_key: str) -> str:
        """Derive the Message-ID from `idempotency_key`, so that any attempt can be found in the mail server's log."""
        return f"<{hashlib.sha256(idempotency_key.encode()).hexdigest()[:32]}@{self.sender.domain}>"

    def serialize_message(self, idempotency_key: str) -> bytes:
        message = EmailMessage(policy.SMTP)
        is_plain_ascii = self.subject.isascii() and "=?" not in self.subject and len(self.subject) < 900
        headers = {
            "From": self.sender.header_value,
            "To": ",\n ".join(mailbox.header_value for mailbox in self.to),
            "Cc": ",\n ".join(mailbox.header_value for mailbox in self.cc),
            "Subject": self.subject if is_plain_ascii else _encode_header(self.subject),
            "Date": formatdate(localtime=True),
            "Message-ID": self.compute_message_id(idempotency_key),
        }
        for name, value in headers.items():
            if value:
                message.set_raw(name, value)
        message.set_content(self.body, cte="quoted-printable")
        for resolved_path, file in self.attachments.items():
            media_type, compression = mimetypes.guess_type(f"file{resolved_path.suffix}")
            is_opaque = compression or not media_type or media_type.startswith(("message/", "multipart/"))
            maintype, _, subtype = ("application/octet-stream" if is_opaque else str(media_type)).partition("/")
            message.add_attachment(file.data, maintype=maintype, subtype=subtype, filename=resolved_path.name)
        # A non-ASCII address has no encoded form and needs UTF-8 headers. Everything else is encoded as ASCII.
        addresses = "".join([self.sender.address, *self.recipients])
        return message.as_bytes(policy=SERIALIZATION_POLICY.clone(utf8=not addresses.isascii()))


def _encode_header(text: str) -> str:
    return Header(text, "utf-8", header_name="Subject").encode()
