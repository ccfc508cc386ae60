"""Bearer token authentication and per-token rate limiting for the API."""

import time

from django.conf import settings
from django.http import HttpRequest
from ninja.errors import AuthenticationError
from ninja.security import HttpBearer

from approvals.audit.actor import Actor
from approvals.gate.errors import TooManyRequestsError
from approvals.gate.policy import get_current_policy
from approvals.models import Person, Token

# Token id -> (monotonic second, number of requests to this process in that second).
_request_counts: dict[int, tuple[int, int]] = {}


class ApiRequest(HttpRequest):
    auth: Actor


class TokenSuspendedError(AuthenticationError):
    """Raised for a valid token that is refused for now. The response gives `message` as the reason."""


class TokenAuth(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Actor | None:
        policy = get_current_policy()
        stored_token = policy.tokens.get(Token.compute_digest(token.strip()))
        if not (stored_token and (person := policy.people.get(stored_token.person_id)) and person.is_active):
            return None
        if suspension_reason := policy.find_token_suspension_reason(person):
            raise TokenSuspendedError(message=suspension_reason)
        _enforce_rate_limit(stored_token)
        return Actor.from_person(person, f"token {stored_token.name}")


def get_request_person(request: ApiRequest) -> Person:
    assert request.auth.person
    return request.auth.person


def _enforce_rate_limit(token: Token) -> None:
    current_second, max_request_count = int(time.monotonic()), settings.SAYSO_MAX_REQUESTS_PER_SECOND
    window_second, request_count = _request_counts.get(token.pk, (current_second, 0))
    _request_counts[token.pk] = (
        current_second,
        (request_count := request_count + 1 if window_second == current_second else 1),
    )
    if request_count > max_request_count:
        raise TooManyRequestsError(f"The token exceeded its rate limit of {max_request_count:,} requests a second.")
