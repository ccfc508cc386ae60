"""Tests that bytes that are not UTF-8, which SQLite accepts in a text column, affect only their own row."""

import pytest
from django.db import connection

from approvals.gate.run_transaction import DamagedRunError
from tests.support.audit_helpers import PAYMENT_TURN, collect_findings
from tests.views.test_damaged_rows import SiteClient

pytestmark = pytest.mark.sqlite_only  # PostgreSQL rejects invalid UTF-8.


@pytest.mark.parametrize("column", ["demands_json", "note"])
def test_invalid_utf8_breaks_no_list_and_prevents_approval(app, column):
    damaged_call, intact_call = (app.submit_run(PAYMENT_TURN).get_pending_call() for _ in range(2))
    stored_bytes = damaged_call.demands_json.encode().replace(b'"group":"', b'"group":"\xff')
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE approvals_call SET {column} = CAST(%s AS TEXT) WHERE id = %s", [stored_bytes, damaged_call.id.hex]
        )
    site_client = SiteClient(app)
    site_client.request_lists(intact_call)
    for page_html in site_client.request_record(damaged_call):
        assert column == "note" or "This record is damaged" in page_html
    with pytest.raises(DamagedRunError):
        app.submit_decision(damaged_call)
    assert list(collect_findings()[0]) == [damaged_call.run_id]
