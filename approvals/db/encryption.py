"""Encryption of secrets that must be read back. The key, keys/vault.key, is stored outside the database."""

from base64 import urlsafe_b64encode

from django.conf import settings
lazy from cryptography.fernet import Fernet, InvalidToken


class DecryptionError(Exception):
    def __init__(self) -> None:
        super().__init__("Cannot decrypt the ciphertext: it was not encrypted with keys/vault.key in SAYSO_DATA_DIR.")


def encrypt_text(plaintext: str) -> str:
    return Fernet(_get_fernet_key()).encrypt(plaintext.encode()).decode()


def decrypt_text(ciphertext: str) -> str:
    try:
        return Fernet(_get_fernet_key()).decrypt(ciphertext.encode()).decode()
    except InvalidToken:
        raise DecryptionError from None


def _get_fernet_key() -> bytes:
    return urlsafe_b64encode(bytes.fromhex(settings.SAYSO_VAULT_KEY))
