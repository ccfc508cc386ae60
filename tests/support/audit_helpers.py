"""Helpers that create, tamper with and verify audit trails."""

from django.db import connection

from approvals.audit.verification import AuditTrailVerification
from tests.support.mock_api import build_tool_turn

PAYMENT_TURN = build_tool_turn("pay", tag="$tag", amount=40)


def create_paid_run(app, comment="Checked with finance"):
    run = app.submit_run(PAYMENT_TURN, "Paid.")
    app.submit_decision(run.get_pending_call(), comment=comment)
    return run


def execute_sql(statements, **ids):
    """Execute `statements` directly on the database, replacing each `{name}` with the quoted UUID `ids[name]`."""
    quoted_ids = {name: f"'{value.hex}'" for name, value in ids.items()}
    with connection.cursor() as cursor:
        for statement in statements.split(";"):
            cursor.execute(statement.format(**quoted_ids))


def collect_findings():
    """Verify the audit trail. Return the damaged runs' problems by run ID, and the site's problems as one string."""
    findings = list(AuditTrailVerification())
    run_problems = {finding.run_id: finding.problem for finding in findings if finding.run_id}
    return run_problems, " ".join(finding.problem for finding in findings if not finding.run_id)


NO_FINDINGS = ({}, "")
