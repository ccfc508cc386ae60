"""Actions that create and revoke API tokens."""

import secrets

from approvals.actions.validation import validate_text
from approvals.audit.actor import Actor
from approvals.audit.events import policy_transaction, record_site_event
from approvals.gate.errors import ConflictError, InvalidInputError, NotAllowedError, NotFoundError
from approvals.models import Person, Role, Token

# Every process keeps all tokens in memory.
MAX_TOKENS = 100


def create_token(person: Person, name: str, *, actor: Actor) -> str:
    """Create the token `name` for `person` and return its secret. Only the secret's digest is stored."""
    if actor.person and actor.id != person.pk:
        raise NotAllowedError(f"Only {person} can create a token that authenticates as {person}.")
    name = " ".join(validate_text("name", name, 100, required=True).split())
    secret = f"sayso_{secrets.token_urlsafe(32)}"
    with policy_transaction():
        if not (owner := Person.objects.filter(pk=person.pk, is_active=True).first()):
            raise ConflictError(f"Cannot create a token for {person}: the account is deactivated.")
        # Otherwise a request in progress during an account recovery would create a token that survives it.
        if actor.person and not actor.person.is_session_current():
            raise NotAllowedError(f"Cannot create a token for {person}: the session has ended.")
        if person.tokens.count() >= MAX_TOKENS:
            raise InvalidInputError({"name": f"{person} has the maximum of {MAX_TOKENS} tokens. Revoke a token first."})
        token = Token.objects.create(person=person, name=name, digest=Token.compute_digest(secret))
        new_values = {"id": token.pk, "owner": owner.username, "fingerprint": token.fingerprint}
        record_site_event("token.created", actor=actor, name=name, after=new_values)
    return secret


def revoke_token(token_id: int, *, actor: Actor) -> Token:
    """Delete the token `token_id`. `actor` must be its owner or an admin."""
    with policy_transaction():
        token = Token.objects.select_related("person").filter(pk=token_id).first()
        if not token or (actor.person and actor.id != token.person_id and not actor.person.has_role(Role.ADMIN)):
            raise NotFoundError(f"Token {token_id} does not exist or is already revoked.")
        record_site_event(
            "token.revoked", actor=actor, name=token.name, before={"id": token.pk, "owner": token.person.username}
        )
        token.delete()
    return token


def revoke_all_tokens(person: Person, actor: Actor) -> None:
    for token in person.tokens.all():
        revoke_token(token.pk, actor=actor)
