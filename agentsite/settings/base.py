"""Core settings: URLs, limits, security, applications, middleware, templates and logging."""

from pathlib import Path
from urllib.parse import urlsplit

from django.utils.csp import CSP

from agentsite.settings.environment import DATA_DIR, KEYS_DIR, env, get_or_create_secret

BASE_DIR = Path(__file__).resolve().parents[2]
DEBUG = False
SECRET_KEY = get_or_create_secret("django.key")

SAYSO_DATA_DIR = DATA_DIR
SAYSO_KEYS_DIR = KEYS_DIR
SAYSO_FIRST_AUDIT_KEY = get_or_create_secret("audit-1.key")
# `up` stores its URL in this file, so that other commands print valid links.
SAYSO_ADDRESS_FILE = DATA_DIR / "address"
_stored_url = SAYSO_ADDRESS_FILE.read_text() if SAYSO_ADDRESS_FILE.exists() else ""
SAYSO_URL = (env("SAYSO_URL", default="") or _stored_url or "http://127.0.0.1:8000").rstrip("/")
SAYSO_WORKER_THREADS = env.int("SAYSO_WORKER_THREADS", default=500)
SAYSO_LEASE_SECONDS = env.float("SAYSO_LEASE_SECONDS", default=15)
SAYSO_GRACE_SECONDS = env.float("SAYSO_GRACE_SECONDS", default=60)
SAYSO_MAX_UNFINISHED_RUNS = env.int("SAYSO_MAX_UNFINISHED_RUNS", default=5000)
SAYSO_MAX_REQUESTS_PER_SECOND = env.int("SAYSO_MAX_REQUESTS_PER_SECOND", default=1000)
SAYSO_NOTIFY_QUIET_SECONDS = env.float("SAYSO_NOTIFY_QUIET_SECONDS", default=5)

ALLOWED_HOSTS = [urlsplit(SAYSO_URL).hostname, "127.0.0.1", "localhost", "[::1]"]
CSRF_TRUSTED_ORIGINS = [SAYSO_URL]
if SAYSO_URL.startswith("https://"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_REDIRECT_EXEMPT = ["^healthz$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
DATA_UPLOAD_MAX_MEMORY_SIZE = 32 * 2**20
# Uploads are not spooled to a temporary file, which would fail on a full disk before any view could refuse them.
FILE_UPLOAD_MAX_MEMORY_SIZE = DATA_UPLOAD_MAX_MEMORY_SIZE
DATA_UPLOAD_MAX_NUMBER_FIELDS = 5000
SECURE_CSP = {
    "default-src": [CSP.SELF],
    "img-src": [CSP.SELF, "data:"],
    "base-uri": [CSP.NONE],
    "object-src": [CSP.NONE],
    "frame-ancestors": [CSP.NONE],
}

INSTALLED_APPS = [
    "approvals",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "django_htmx",
    "ninja",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "agentsite.middleware.ErrorResponseMiddleware",
    "agentsite.middleware.ApiMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "agentsite.signin.SignInMiddleware",
    "approvals.views.middleware.PageMiddleware",
]
ROOT_URLCONF = "agentsite.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [BASE_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# Served from the installed packages, so there is no collectstatic step.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

USE_I18N = False
TIME_ZONE = "UTC"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "redacting": {
            "()": "agentsite.logs.RedactingFormatter",
            "fmt": "%(asctime)s %(levelname)s %(name)s %(message)s",
        }
    },
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "redacting"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "approvals": {"level": env("SAYSO_LOG_LEVEL", default="INFO").upper()},
        "django": {"level": "ERROR", "handlers": []},
    },
}
