"""Converts EMAIL_URL to an entry of Django's MAILERS setting, for which django-environ has no helper."""

from typing import Any

from environ import Env

SMTP_TIMEOUT_SECONDS = 20


def parse_mailer_url(url: str) -> dict[str, Any]:
    email_config = Env.email_url_config(url)
    backend_options = {}
    if email_config["EMAIL_BACKEND"] == Env.EMAIL_SCHEMES["smtp"]:
        backend_options = {
            "host": email_config["EMAIL_HOST"],
            "port": email_config["EMAIL_PORT"],
            "username": email_config["EMAIL_HOST_USER"],
            "password": email_config["EMAIL_HOST_PASSWORD"],
            "use_tls": bool(email_config.get("EMAIL_USE_TLS")),
            "use_ssl": bool(email_config.get("EMAIL_USE_SSL")),
            "timeout": SMTP_TIMEOUT_SECONDS,
        }
    elif email_config["EMAIL_BACKEND"] == Env.EMAIL_SCHEMES["filemail"]:
        backend_options = {"file_path": email_config["EMAIL_FILE_PATH"]}
    return {"BACKEND": email_config["EMAIL_BACKEND"], "OPTIONS": backend_options}
