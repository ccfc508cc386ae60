"""Helpers that create the deployment for generating or opening a snapshot, and submit its forms."""

import re
import shutil
import time
from base64 import b32decode
from contextlib import contextmanager
from pathlib import Path

import httpx2
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP

from tests.support.receivers import run_mail_server
from tests.support.service_stack import ServiceStack

SNAPSHOTS_DIRECTORY = Path(__file__).parent / "snapshots"
TOTP_PERIOD_SECONDS = 30


@contextmanager
def create_deployment(use_servers):
    """Yield an unstarted deployment with `release_tools`, and the inbox of its mail server.

    If `use_servers` is true, it uses PostgreSQL and Redis instead of the embedded stores.
    """
    with run_mail_server() as inbox, ServiceStack(use_servers, SAYSO_TOOLS="release_tools", LOGNAME="sayso") as stack:
        shutil.copy(Path(__file__).with_name("release_tools.py"), stack.directory)
        stack.env |= {
            "SAYSO_SQL_STOCK": f"sqlite:///{stack.directory}/data/stock.sqlite3",
            "EMAIL_URL": f"smtp://127.0.0.1:{inbox.port}",
            "EMAIL_FROM": "Shop <shop@example.com>",
        }
        yield stack, inbox


def create_page_client(stack):
    return httpx2.Client(base_url=stack.url, follow_redirects=True, trust_env=False, timeout=30)


def submit_form(client, page, **fields):
    """POST `fields` and the hidden inputs of the response `page` to the URL of `page`, using `client`."""
    hidden_fields = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page.text))
    return client.post(page.url, data=hidden_fields | fields).raise_for_status()


def compute_totp_code(secret):
    return TOTP(b32decode(secret), 6, SHA1(), TOTP_PERIOD_SECONDS).generate(time.time()).decode()
