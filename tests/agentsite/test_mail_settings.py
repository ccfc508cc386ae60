"""Tests of converting EMAIL_URL to Django's mailer settings."""

import pytest
from django.core.mail import EmailMessage, mailers

from agentsite.settings.mail import parse_mailer_url

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("smtp://mail.example.com", (25, False, False, None, None)),
        ("smtp+tls://me%40example.com:p%2Fss@mail.example.com:2587", (2587, True, False, "me@example.com", "p/ss")),
        ("smtp+ssl://me:123@mail.example.com", (465, False, True, "me", "123")),
    ],
)
def test_email_url_configures_the_smtp_backend(settings, url, expected):
    settings.MAILERS = {"default": parse_mailer_url(url)}
    backend = mailers.default
    assert (backend.host, backend.timeout) == ("mail.example.com", 20)
    assert (backend.port, backend.use_tls, backend.use_ssl, backend.username, backend.password) == expected


def test_email_url_configures_the_file_backend(settings, tmp_path):
    settings.MAILERS = {"default": parse_mailer_url(f"filemail:///{tmp_path}")}
    EmailMessage("Subject", "The body", to=["someone@example.com"]).send()
    [email_path] = tmp_path.iterdir()
    assert "The body" in email_path.read_text()
