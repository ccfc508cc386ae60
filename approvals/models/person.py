"""Models for user accounts, roles, API tokens, invitations and the sign-in policy."""

import hashlib
import secrets
from datetime import datetime, timedelta

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.validators import UnicodeUsernameValidator
from django.db import models
from django.db.models.functions import Lower
from django.utils import timezone
from django.utils.crypto import salted_hmac

# Sayso learns that the identity provider still accepts a person only when they sign in.
SSO_TOKEN_LIFETIME = timedelta(days=30)


class Role(models.TextChoices):
    SUBMITTER = "submitter"  # starts runs and sees their own
    REVIEWER = "reviewer"  # decides calls and sees their runs
    AUDITOR = "auditor"  # has read-only access to everything
    ADMIN = "admin"  # manages people, agents and rules


def new_session_salt() -> str:
    return secrets.token_hex(16)


class Person(AbstractBaseUser):
    """A user account. It is deactivated, never deleted, because runs and decisions reference it."""

    username = models.CharField(max_length=150, unique=True, validators=[UnicodeUsernameValidator()])
    email = models.EmailField(blank=True)
    roles = models.JSONField(default=list, blank=True)
    groups = models.JSONField(default=list, blank=True)
    is_active = models.BooleanField(default=True)
    created_at = models.DateTimeField(default=timezone.now)
    # The OpenID Connect issuer and subject, separated by a space. Empty without single sign-on.
    sso_identity = models.TextField(blank=True, default="")
    # Changing the salt invalidates all of the person's sessions.
    session_salt = models.CharField(max_length=32, default=new_session_salt)
    # The notification topics that the person has disabled.
    muted = models.JSONField(default=list, blank=True)

    objects = BaseUserManager()

    USERNAME_FIELD = "username"

    class Meta:
        constraints = [
            models.UniqueConstraint(
                Lower("username"), name="person_one_per_name", violation_error_message="This name is taken."
            ),
            models.UniqueConstraint(
                fields=["sso_identity"], condition=~models.Q(sso_identity=""), name="person_one_per_identity"
            ),
        ]

    def has_role(self, *roles: str) -> bool:
        return self.is_active and any(role in self.roles for role in roles)

    @property
    def can_sign_in(self) -> bool:
        return self.is_active and (bool(self.sso_identity) or self.has_usable_password())

    @property
    def tokens_expire_at(self) -> datetime | None:
        """Return when the person's tokens stop unless they sign in again, or None without single sign-on."""
        return (self.last_login or self.created_at) + SSO_TOKEN_LIFETIME if self.sso_identity else None

    def is_session_current(self) -> bool:
        """Return False if the person's sessions have been ended since this instance was loaded."""
        return Person.objects.filter(pk=self.pk, password=self.password, session_salt=self.session_salt).exists()

    def get_session_auth_hash(self) -> str:
        return salted_hmac("sayso.session", f"{self.password} {self.session_salt}", algorithm="sha256").hexdigest()


class Token(models.Model):
    person = models.ForeignKey(Person, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name

    @property
    def fingerprint(self) -> str:
        """Return the hash that links this row to its `token.created` event."""
        return self.compute_digest(self.digest)[:32]

    @staticmethod
    def compute_digest(secret: str) -> str:
        # A token is 256 random bits, so a slow hash would add nothing.
        return hashlib.sha256(secret.encode()).hexdigest()


class Invitation(models.Model):
    """A single-use link that lets its holder set the sign-in method of `person`. It is deleted on use."""

    person = models.OneToOneField(Person, models.CASCADE, related_name="invitation")
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"invitation of {self.person}"

    @property
    def is_expired(self) -> bool:
        return self.expires_at <= timezone.now()


class SignInPolicy(models.Model):
    """The site-wide sign-in settings. The table has at most one row."""

    totp_required = models.BooleanField(default=False)

    class Meta:
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="sign_in_policy_one_row")]

    def __str__(self) -> str:
        return "sign-in policy"
