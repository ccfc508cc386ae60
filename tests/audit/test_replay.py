"""Tests that people, tokens, agents and rules are verified against a replay of the site chain."""

import pytest

from approvals.actions.accounts import people, tokens
from approvals.actions.config import agents, rules
from approvals.audit.actor import Actor
from tests.support.audit_helpers import NO_FINDINGS, collect_findings, execute_sql

pytestmark = pytest.mark.usefixtures("isolated_data_directory")
ACTOR_KWARGS = {"actor": Actor.from_command_line()}
EXPECTED_FINDING_BY_SQL = {
    "UPDATE approvals_person SET roles = '[\"admin\"]' WHERE username = 'reviewer1'": "“reviewer1” differs from",
    "UPDATE approvals_person SET username = 'forged' WHERE username = 'submitter1'": "“submitter1” was deleted",
    "UPDATE approvals_token SET digest = 'forged'": "audit trail: fingerprint",
    "UPDATE approvals_token SET person_id = (SELECT min(id) FROM approvals_person)": "audit trail: owner",
    "INSERT INTO approvals_token (person_id, name, digest, created_at) "
    "SELECT person_id, 'forged', 'forged', created_at FROM approvals_token": "The token with the id",
    "UPDATE approvals_agent SET hosts = '[\"forged\"]' WHERE name = 'default'": "audit trail: hosts",
    "UPDATE approvals_rule SET action = 'allow'": "audit trail: action",
    "DELETE FROM approvals_rule WHERE action = 'deny'": "never run” was deleted",
    "INSERT INTO approvals_readonlymark (tool, fingerprint) VALUES ('forged', 'forged')": "The tool with the id",
}


@pytest.mark.parametrize(
    ("tampering_sql", "expected_finding"), EXPECTED_FINDING_BY_SQL.items(), ids=range(len(EXPECTED_FINDING_BY_SQL))
)
def test_forged_policy_row_is_reported_as_site_finding(app, tampering_sql, expected_finding):
    app.create_api_client(app.reviewer)
    execute_sql(tampering_sql)
    run_findings, site_findings = collect_findings()
    assert not run_findings and expected_finding in site_findings and "forged" not in site_findings


def test_policy_changes_through_actions_produce_no_findings(app):
    app.create_api_client(app.reviewer)
    people.update_person(
        app.reviewer.pk, name="renamed", email="", roles=["auditor"], groups=["finance"], **ACTOR_KWARGS
    )
    # `app.reviewer` is a stale instance, so this token is created with the previous username.
    app.create_api_client(app.reviewer)
    app.create_api_client(app.create_person("reviewer1", "reviewer"))
    people.deactivate_person(app.submitter.pk, **ACTOR_KWARGS)
    tokens.revoke_token(app.reviewer.tokens.first().pk, **ACTOR_KWARGS)
    for name in ("kept", "removed"):
        agents.create_agent({"name": name, "tools": ["pay"], "budget": 2.5, "instructions": "a\r\nb "}, **ACTOR_KWARGS)
        rule_fields = {"name": "Small", "tool": "pay", "action": "allow", "daily_sum_of": "amount", "daily_limit": 10}
        rule = rules.create_rule(rule_fields | {"agent": name}, **ACTOR_KWARGS)
        rules.update_rule(rule.pk, {"name": "Renamed", "action": "review"}, **ACTOR_KWARGS)
    agents.update_agent("default", {"tools": []}, **ACTOR_KWARGS)
    agents.delete_agent("removed", **ACTOR_KWARGS)
    assert collect_findings() == NO_FINDINGS
