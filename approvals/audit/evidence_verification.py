"""Verification of evidence with only a public key. Needs no settings, database or data directory."""

import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from approvals.audit import chain

EVIDENCE_FORMAT = "sayso-evidence-1"
MANIFEST_FILE_NAME = "manifest.json"
SIGNATURE_FILE_NAME = "manifest.sig"
EVENTS_FILE_NAME = "events.jsonl"
CALLS_FILE_NAME = "calls.jsonl"
MAX_MANIFEST_BYTES = 100_000
EvidenceDirectory = Path | zipfile.Path


class InvalidEvidenceError(Exception):
    pass


def parse_public_keys(pem: bytes) -> list[Ed25519PublicKey]:
    pem_blocks = re.findall(rb"-----BEGIN PUBLIC KEY-----[^-]+-----END PUBLIC KEY-----", pem)
    with suppress(ValueError, UnsupportedAlgorithm):
        if public_keys := [key for key in map(load_pem_public_key, pem_blocks) if isinstance(key, Ed25519PublicKey)]:
            return public_keys
    raise InvalidEvidenceError(
        "The --key file contains no Ed25519 public key. Export the keys with `sayso audit public-key`."
    )


def verify_evidence(path: Path, public_keys: list[Ed25519PublicKey]) -> dict[str, Any]:
    """Verify the ZIP file or extracted directory `path` with `public_keys`, and return its manifest.

    Raises `InvalidEvidenceError` if verification fails.
    """
    if path.is_dir():
        # Skip hidden files, which file managers create.
        return _verify_evidence_files(
            path, [file.name for file in path.iterdir() if not file.name.startswith(".")], public_keys
        )
    try:
        with zipfile.ZipFile(path) as archive:
            return _verify_evidence_files(zipfile.Path(archive), archive.namelist(), public_keys)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InvalidEvidenceError(f"{path} is not a readable ZIP file: {error}") from error


def _verify_evidence_files(
    directory: EvidenceDirectory, file_names: list[str], public_keys: list[Ed25519PublicKey]
) -> dict[str, Any]:
    if MANIFEST_FILE_NAME not in file_names or SIGNATURE_FILE_NAME not in file_names:
        raise InvalidEvidenceError(f"{MANIFEST_FILE_NAME} or {SIGNATURE_FILE_NAME} is missing.")
    manifest = _read_signed_manifest(directory, public_keys)
    if sorted(file_names) != sorted([*manifest["files"], MANIFEST_FILE_NAME, SIGNATURE_FILE_NAME]):
        raise InvalidEvidenceError(f"Files were added or removed: the file list differs from {MANIFEST_FILE_NAME}.")
    for file_name, expected_digest in manifest["files"].items():
        with (directory / file_name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != expected_digest:
                raise InvalidEvidenceError(f"{file_name} was changed: its SHA-256 differs from {MANIFEST_FILE_NAME}.")
    head, call_states = "", {}
    for event in _read_jsonl_rows(directory, EVENTS_FILE_NAME):
        head = chain.compute_next_head(head, event)
        if event.call_state:
            call_states[event.call_id] = event.call_state
    if head != manifest["head"]:
        raise InvalidEvidenceError(
            f"{EVENTS_FILE_NAME} hashes to {head}, but {MANIFEST_FILE_NAME} has head={manifest['head']}."
        )
    if call_states != {
        call.id: chain.compute_call_state(call) for call in _read_jsonl_rows(directory, CALLS_FILE_NAME)
    }:
        raise InvalidEvidenceError(f"{CALLS_FILE_NAME} does not match the call_state values in {EVENTS_FILE_NAME}.")
    return manifest


def _read_signed_manifest(directory: EvidenceDirectory, public_keys: list[Ed25519PublicKey]) -> dict[str, Any]:
    with (
        (directory / MANIFEST_FILE_NAME).open("rb") as manifest_file,
        (directory / SIGNATURE_FILE_NAME).open("rb") as signature_file,
    ):
        manifest_bytes, signature = manifest_file.read(MAX_MANIFEST_BYTES), signature_file.read(MAX_MANIFEST_BYTES)
    for public_key in public_keys:
        with suppress(InvalidSignature):
            public_key.verify(signature, manifest_bytes)
            if (manifest := json.loads(manifest_bytes))["format"] != EVIDENCE_FORMAT:
                raise InvalidEvidenceError(
                    f"{MANIFEST_FILE_NAME} has a valid signature, but its format is not {EVIDENCE_FORMAT}."
                )
            return manifest
    raise InvalidEvidenceError(
        f"{MANIFEST_FILE_NAME} was not signed with this key (--key), or was changed after signing."
    )


def _read_jsonl_rows(directory: EvidenceDirectory, file_name: str) -> Iterator[SimpleNamespace]:
    with (directory / file_name).open("rb") as file:
        yield from (SimpleNamespace(**json.loads(line)) for line in file)
