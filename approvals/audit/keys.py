"""MACs and signatures of the audit trail. The keys are stored in the data directory, never in the database."""

import hmac
from functools import cache
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from django.conf import settings

_active_key_number = 1


class KeyMismatchError(Exception):
    """Raised when the key files do not match the database. The process must not write or verify the audit trail."""


def get_key_path(key_number: int) -> Path:
    return Path(settings.SAYSO_KEYS_DIR, f"audit-{key_number}.key")


@cache
def read_secret(key_number: int) -> bytes:
    """Return the secret of `key_number`. Raises `OSError` if this installation has no such key file."""
    return bytes.fromhex(get_key_path(key_number).read_text())


def get_active_key_number() -> int:
    return _active_key_number


def set_active_key_number(key_number: int) -> None:
    global _active_key_number
    _active_key_number = key_number


def compute_mac(digest: str, key_number: int | None = None) -> str:
    key_number = key_number or get_active_key_number()
    # Unlike `hmac.digest`, `hmac.new` does not release the GIL for a microsecond of hashing.
    return f"{key_number}:{hmac.new(read_secret(key_number), digest.encode(), 'sha256').hexdigest()[:32]}"


def is_valid_mac(digest: str, mac: str) -> bool:
    try:
        return hmac.compare_digest(compute_mac(digest, int(mac.partition(":")[0])), mac)
    except ValueError, TypeError, OSError:
        return False


@cache
def derive_signing_key(key_number: int) -> Ed25519PrivateKey:
    # Every MAC input is hexadecimal and "signing key" is not, so no MAC reveals this seed.
    return Ed25519PrivateKey.from_private_bytes(hmac.digest(read_secret(key_number), b"signing key", "sha256"))


def derive_public_key(key_number: int) -> Ed25519PublicKey:
    return derive_signing_key(key_number).public_key()


def sign_text(text: str) -> str:
    key_number = get_active_key_number()
    return f"{key_number}:{derive_signing_key(key_number).sign(text.encode()).hex()}"


def is_valid_signature(text: str, signature: str) -> bool:
    try:
        key_number, signature_hex = signature.split(":")
        derive_public_key(int(key_number)).verify(bytes.fromhex(signature_hex), text.encode())
    except InvalidSignature, ValueError, TypeError, AttributeError, OSError:
        return False
    return True
