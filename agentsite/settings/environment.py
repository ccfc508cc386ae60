"""Loads environment variables, and creates the data directory and its secrets."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

import environ
from dotenv.parser import parse_stream


def _load_dotenv(path: Path) -> None:
    """Load `path` into `os.environ`. Exit on a malformed line, reporting only its number, as it may be a secret."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            bindings = list(parse_stream(file))
    except UnicodeDecodeError:
        raise SystemExit(f"{path} is not UTF-8 encoded. Save it as UTF-8.") from None
    for binding in bindings:
        if binding.error or (binding.key and (binding.value is None or not binding.key.isidentifier())):
            source_text = binding.original.string
            line_number = binding.original.line + source_text.removesuffix(source_text.lstrip()).count("\n")
            raise SystemExit(f"Line {line_number} of {path} is not of the form NAME=value, or has an unclosed quote.")
    os.environ.update(
        {binding.key: binding.value or "" for binding in bindings if binding.key and binding.key not in os.environ}
    )


env = environ.Env()
if Path(".env").is_file():
    _load_dotenv(Path(".env"))

DATA_DIR = Path(env("SAYSO_DATA_DIR", default="") or "sayso-data").expanduser().resolve()
DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
KEYS_DIR = DATA_DIR / "keys"
KEYS_DIR.mkdir(mode=0o700, exist_ok=True)


def get_or_create_secret(file_name: str) -> str:
    """Return the secret in `KEYS_DIR / file_name`, creating the file with mode 0600 if it is missing.

    If processes create the file concurrently, only the first `os.link` succeeds.
    """
    secret_path = KEYS_DIR / file_name
    if not secret_path.exists():
        with tempfile.NamedTemporaryFile("w", dir=KEYS_DIR) as temporary_file, suppress(FileExistsError):
            temporary_file.write(secrets.token_hex(32))
            temporary_file.flush()
            os.fsync(temporary_file.fileno())
            os.link(temporary_file.name, secret_path)
    return secret_path.read_text().strip()
