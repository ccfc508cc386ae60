"""The TLS options of the Redis broker."""

import ssl
from urllib.parse import parse_qsl, urlsplit

from django.core.exceptions import ImproperlyConfigured


def build_redis_tls_options(redis_url: str) -> dict[str, object]:
    """Return Celery's `broker_use_ssl` for `redis_url`. Without it, Kombu accepts any certificate.

    `ssl_*` parameters in `redis_url` replace these options, and redis-py verifies by default, so the parameters
    that disable verification are refused.
    """
    url_parts = urlsplit(redis_url)
    if url_parts.scheme != "rediss":
        return {}
    parameters = dict(parse_qsl(url_parts.query))
    if (
        parameters.get("ssl_cert_reqs", "required") not in ("required", "CERT_REQUIRED")
        or parameters.get("ssl_check_hostname", "").lower() == "false"
    ):
        raise ImproperlyConfigured(
            "REDIS_URL must not disable certificate verification with ssl_cert_reqs or ssl_check_hostname. "
            "To trust a private CA, add ?ssl_ca_certs=/path/to/ca.pem instead."
        )
    if ca_path := parameters.get("ssl_ca_certs"):
        try:
            ssl.create_default_context(cafile=ca_path)
        except OSError as error:
            raise ImproperlyConfigured(f"ssl_ca_certs in REDIS_URL is not a readable PEM file: {error}") from None
    return {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
