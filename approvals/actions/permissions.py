"""The role check that actions share."""

from approvals.audit.actor import Actor
from approvals.gate.errors import NotAllowedError


def require_role(actor: Actor, *roles: str) -> None:
    """Raise NotAllowedError unless `actor` has one of `roles`.

    A command-line actor has every role, because anyone who can run a command can read the keys.
    """
    if actor.person and not actor.person.has_role(*roles):
        raise NotAllowedError(f"This action requires the {' or '.join(roles)} role, which {actor.name} does not have.")
