"""Per-process cache of the policy: people, tokens, agents, rules, read-only marks and the pause switch.

Every run write is conditional on the policy version that it used, so a decision from a stale cache never commits.
"""

from collections.abc import Hashable
from typing import Any

from django.conf import settings
from django.utils import timezone

from approvals.audit import keyring
from approvals.db.compiled_queries import CompiledQuery
from approvals.db.connections import acquire_connection
from approvals.db.request_batcher import RequestBatcher
from approvals.models import Agent, Channel, Person, ReadOnlyMark, Rule, Site, Token
from approvals.models.person import SSO_TOKEN_LIFETIME
from approvals.rules.evaluation import list_applicable_rules
from tools import Tool


class Policy:
    """An immutable snapshot of one policy version, shared by all threads. Only `cache` may be modified."""

    def __init__(self) -> None:
        # Read the version first: if the other rows are newer, writes that use this snapshot conflict and are retried.
        site = Site.objects.get()
        self.version, self.is_paused, self.pause_reason = site.policy_version, site.paused, site.pause_reason
        # True from a restore until an admin confirms it. Sayso is also paused during that time.
        self.is_suspended = bool(site.confirmation_salt)
        self.restore_date = site.restored_at.date() if site.restored_at else None
        self.people = Person.objects.in_bulk()
        self.tokens = {token.digest: token for token in Token.objects.all()}
        self.agents = Agent.objects.in_bulk()
        self.rules = list(Rule.objects.all())
        self.read_only_marks = dict(ReadOnlyMark.objects.values_list("tool", "fingerprint"))
        self.has_notifications = bool(settings.EMAIL_URL) or Channel.objects.exists()
        # Memoizes values that depend only on this policy version.
        self.cache: dict[Hashable, Any] = {}

    def find_agent(self, name: str) -> Agent | None:
        return next((agent for agent in self.agents.values() if agent.name == name), None)

    def find_token_suspension_reason(self, owner: Person) -> str:
        """Return why the tokens of `owner` are refused for now, or "" if they work."""
        if self.is_suspended:
            return (
                "The token is suspended because the database was restored from a backup. "
                "It works again after an admin has confirmed the restore."
            )
        if (expires_at := owner.tokens_expire_at) and expires_at <= timezone.now():
            return (
                f"The token is suspended because its owner has not signed in for {SSO_TOKEN_LIFETIME.days} days. "
                "It works again after their next single sign-on."
            )
        return ""

    def list_applicable_rules(self, tool_name: str, agent_id: int) -> list[Rule]:
        if (cache_key := ("rules", tool_name, agent_id)) not in self.cache:
            self.cache[cache_key] = list_applicable_rules(self.rules, tool_name, agent_id)
        return self.cache[cache_key]

    def is_gated(self, tool: Tool) -> bool:
        return not tool.read_only and self.read_only_marks.get(tool.name) != tool.fingerprint


_cached_policy: Policy | None = None
_policy_version_query = CompiledQuery(lambda: Site.objects.values_list("policy_version"))
_policy_version_batcher: RequestBatcher[None, int] = RequestBatcher(
    lambda requests: [_policy_version_query()[0][0]] * len(requests)
)


def get_current_policy(version: int | None = None) -> Policy:
    """Return the cached policy, reloading it if stale. Pass the current `version`, if known, to skip its query."""
    global _cached_policy
    if version is None:
        version = _policy_version_batcher(None)
    if (policy := _cached_policy) is None or policy.version != version:
        with acquire_connection():
            policy = Policy()
            # Checked before any seal is verified, so that a missing key is not reported as a damaged run.
            keyring.require_audit_keys()
        _cached_policy = policy
    return policy
