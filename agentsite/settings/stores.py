"""Settings for the database, the cache, the Celery broker and email."""

from django.core.exceptions import ImproperlyConfigured

from agentsite.settings.environment import DATA_DIR, env
from agentsite.settings.mail import parse_mailer_url
from agentsite.settings.redis_tls import build_redis_tls_options

if env("DATABASE_URL", default=""):
    _database = env.db("DATABASE_URL")
else:
    _database = {"ENGINE": "django.db.backends.sqlite3", "NAME": DATA_DIR / "sayso.sqlite3"}

if _database["ENGINE"].endswith("postgresql"):
    _database_options = {
        "connect_timeout": 5,
        "tcp_user_timeout": 15_000,
        "prepare_threshold": 0,
        # Shorter than SAYSO_LEASE_SECONDS, so that a suspended process cannot keep its locks.
        "options": "-c idle_in_transaction_session_timeout=10s -c jit=off",
    }
elif _database["ENGINE"].endswith("sqlite3"):
    _database_options = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 20,
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL",
    }
else:
    raise ImproperlyConfigured("DATABASE_URL must be a PostgreSQL or SQLite URL.")

DATABASES = {
    "default": {**_database, "CONN_MAX_AGE": None, "OPTIONS": _database_options | _database.get("OPTIONS", {})}
}
# In the database, because its only user, sign-in rate limiting, must survive a Redis outage.
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "approvals_cache",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    }
}

CELERY_BROKER_TRANSPORT_OPTIONS: dict[str, object]
if env("REDIS_URL", default=""):
    CELERY_BROKER_URL = env("REDIS_URL")
    CELERY_BROKER_USE_SSL = build_redis_tls_options(CELERY_BROKER_URL)
    # A lost message only delays a run, so none is stored for redelivery.
    CELERY_BROKER_TRANSPORT_OPTIONS = {"socket_timeout": 5, "socket_connect_timeout": 2, "ack_emulation": False}
else:
    (_broker_directory := DATA_DIR / "broker").mkdir(exist_ok=True)
    CELERY_BROKER_URL, CELERY_BROKER_TRANSPORT = "filesystem://localhost", "agentsite.broker:Transport"
    CELERY_BROKER_TRANSPORT_OPTIONS = {
        "data_folder_in": str(_broker_directory),
        "data_folder_out": str(_broker_directory),
        "polling_interval": 0.05,
    }
CELERY_TASK_DEFAULT_QUEUE = "sayso"
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_PUBLISH_RETRY = False
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False

EMAIL_URL = env("EMAIL_URL", default="")
MAILERS = {"default": parse_mailer_url(EMAIL_URL)} if EMAIL_URL else {}
SILENCED_SYSTEM_CHECKS = ["mail.W001"]  # No default mailer: without EMAIL_URL, Sayso sends no email.
DEFAULT_FROM_EMAIL = env("EMAIL_FROM", default="sayso@localhost")
