"""Authentication settings. See docs/people.md."""

from ipaddress import ip_network
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from agentsite.settings.environment import env, get_or_create_secret

AUTH_USER_MODEL = "approvals.Person"
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
LOGIN_URL = ACCOUNT_LOGOUT_REDIRECT_URL = "account_login"
LOGIN_REDIRECT_URL = "/"
_validators_module = "django.contrib.auth.password_validation"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"{_validators_module}.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": f"{_validators_module}.CommonPasswordValidator"},
    {"NAME": f"{_validators_module}.UserAttributeSimilarityValidator"},
]
# Encrypts the secrets that Sayso has to read back from the database.
SAYSO_VAULT_KEY = get_or_create_secret("vault.key")

try:
    SAYSO_PROXIES = [ip_network(network.strip(), strict=False) for network in env.list("SAYSO_PROXIES", default=[])]
except ValueError as error:
    raise ImproperlyConfigured(f"SAYSO_PROXIES contains an invalid network: {error}") from None

ACCOUNT_ADAPTER = "approvals.views.accounts.adapters.AccountAdapter"
ACCOUNT_FORMS = {"login": "approvals.views.accounts.adapters.SignInForm"}
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_SESSION_REMEMBER = True
# Limits failed passwords and codes per IP address and per username. Many people may share one IP address.
ACCOUNT_RATE_LIMITS = {"login": "300/m/ip", "login_failed": "20/m/ip,5/5m/key"}

MFA_ADAPTER = "approvals.views.accounts.adapters.TotpAdapter"
MFA_FORMS = {"authenticate": "approvals.views.accounts.adapters.TotpCodeForm"}
MFA_TOTP_ISSUER = "Sayso"
MFA_TOTP_TOLERANCE = 1

SAYSO_OIDC_ISSUER = env("SAYSO_OIDC_ISSUER", default="").strip().rstrip("/")
SAYSO_OIDC_GROUPS_CLAIM = env("SAYSO_OIDC_GROUPS_CLAIM", default="groups").strip()
# Maps each role that the OIDC provider manages to the groups that grant it.
SAYSO_OIDC_ROLES = {
    role: [group.strip() for group in groups]
    for role in ("submitter", "reviewer", "auditor", "admin")
    if (groups := env.list(f"SAYSO_OIDC_{role.upper()}S", default=[]))
}
SOCIALACCOUNT_ADAPTER = "approvals.views.accounts.sso.SsoAdapter"
if SAYSO_OIDC_ISSUER:
    _issuer_url = urlsplit(SAYSO_OIDC_ISSUER)
    # An ID token that comes directly from the provider is trusted because of TLS.
    if _issuer_url.scheme != "https" and _issuer_url.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ImproperlyConfigured("SAYSO_OIDC_ISSUER must start with https://.")
    _oidc_app = {
        "provider_id": "sso",
        "name": "single sign-on",
        "client_id": env("SAYSO_OIDC_CLIENT_ID"),
        "secret": env("SAYSO_OIDC_CLIENT_SECRET"),
        "settings": {
            "server_url": SAYSO_OIDC_ISSUER,
            "oauth_pkce_enabled": True,
            "scope": ["openid", *env("SAYSO_OIDC_SCOPES", default="profile email").replace(",", " ").split()],
        },
    }
    SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [_oidc_app]}}
