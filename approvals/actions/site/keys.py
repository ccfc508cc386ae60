"""Audit key rotation, and the check that all processes use the same django.key and vault.key."""

from hashlib import sha256

from django.conf import settings

from agentsite.settings.environment import get_or_create_secret
from approvals.actions.permissions import require_role
from approvals.audit import keyring, keys
from approvals.audit.actor import SYSTEM_ACTOR, Actor
from approvals.audit.events import policy_transaction, record_site_event
from approvals.models import SITE_CHAIN, Event, Role

KEYS_ADOPTED_KIND = "keys.adopted"


def rotate_audit_key(*, actor: Actor) -> int:
    """Activate a new audit key and return its number.

    Every process loads the new key before its next write. Old keys are kept to verify existing records.
    """
    require_role(actor, Role.ADMIN)
    with policy_transaction():
        keyring.require_audit_keys()
        old_key_number = keys.get_active_key_number()
        get_or_create_secret(keys.get_key_path(old_key_number + 1).name)
        new_key = keyring.register_key(old_key_number + 1)
        new_values = {"key": new_key.number, "public_key": new_key.public_key}
        record_site_event(
            "key.rotated", actor=actor, name=str(new_key), before={"key": old_key_number}, after=new_values
        )
    return new_key.number


def require_shared_keys() -> None:
    """Raise KeyMismatchError unless django.key and vault.key match the adopted keys. Adopt them on first use."""
    if not (adopted_fingerprints := _read_adopted_fingerprints()):
        with policy_transaction():
            adopted_fingerprints = _read_adopted_fingerprints() or adopt_keys(actor=SYSTEM_ACTOR)
    for file_name, fingerprint in _compute_key_fingerprints().items():
        if adopted_fingerprints[file_name] != fingerprint:
            raise keys.KeyMismatchError(
                f"The key {file_name} in {settings.SAYSO_KEYS_DIR} does not match the fingerprint in the database. "
                f"{keyring.KEY_MISMATCH_HINT} If the key was lost or replaced, run `sayso audit adopt-keys`."
            )


def adopt_keys(*, actor: Actor) -> dict[str, str]:
    """Record the fingerprints of this process's django.key and vault.key as those that every process must match."""
    require_role(actor, Role.ADMIN)
    record_site_event(
        KEYS_ADOPTED_KIND,
        actor=actor,
        before=_read_adopted_fingerprints(),
        after=(fingerprints := _compute_key_fingerprints()),
    )
    return fingerprints


def _read_adopted_fingerprints() -> dict[str, str]:
    event = Event.objects.filter(run_id=SITE_CHAIN, kind=KEYS_ADOPTED_KIND).order_by("seq").last()
    if not event:
        return {}
    # A damaged event matches no key, so an admin must adopt the keys again.
    return event.data.get("after") or dict.fromkeys(_compute_key_fingerprints(), "")


def _compute_key_fingerprints() -> dict[str, str]:
    secrets_by_file_name = {"django.key": settings.SECRET_KEY, "vault.key": settings.SAYSO_VAULT_KEY}
    return {
        file_name: sha256(f"fingerprint {secret}".encode()).hexdigest()[:16]
        for file_name, secret in secrets_by_file_name.items()
    }
