"""Registration of audit keys in the database, and the check that this process has the same keys."""

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from django.conf import settings

from approvals.audit import keys
from approvals.models import AuditKey

KEY_MISMATCH_HINT = (
    "All processes that share a database need the same keys. Set SAYSO_DATA_DIR to the database's original "
    "data directory, or copy its `keys` subdirectory into SAYSO_DATA_DIR."
)


def require_audit_keys() -> None:
    """Load and cache every registered key, and activate the newest.

    Raises `KeyMismatchError` if a key file is missing, unreadable or different from its `AuditKey` row.
    """
    registered_keys = dict(AuditKey.objects.values_list("number", "public_key"))
    for key_number, public_key in sorted(registered_keys.items()):
        try:
            if _derive_public_key_hex(key_number) == public_key:
                continue
            mismatch_reason = "does not match the key registered in the database"
        except FileNotFoundError:
            mismatch_reason = "is missing, but is registered in the database"
        except (OSError, ValueError) as error:
            mismatch_reason = f"cannot be read ({error})"
        # Clear the caches, so that a corrected key file is read on the next call.
        keys.read_secret.cache_clear()
        keys.derive_signing_key.cache_clear()
        raise keys.KeyMismatchError(
            f"Key file {keys.get_key_path(key_number).name} in {settings.SAYSO_KEYS_DIR} {mismatch_reason}. "
            f"{KEY_MISMATCH_HINT}"
        )
    keys.set_active_key_number(max(registered_keys, default=1))


def register_key(key_number: int) -> AuditKey:
    return AuditKey.objects.create(number=key_number, public_key=_derive_public_key_hex(key_number))


def export_public_keys() -> str:
    """Return all public keys as PEM, oldest first."""
    require_audit_keys()
    return "".join(
        keys.derive_public_key(key_number).public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
        for key_number in range(1, keys.get_active_key_number() + 1)
    )


def _derive_public_key_hex(key_number: int) -> str:
    return keys.derive_public_key(key_number).public_bytes_raw().hex()
