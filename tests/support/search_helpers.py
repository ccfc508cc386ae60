"""Helpers for tests of search and history."""

from tests.support.mock_api import build_tool_turn


def build_refund_turn(reason="", order=1, amount="5"):
    return build_tool_turn("refund", tag="$tag", order=order, amount=amount, reason=reason)


def list_matching_ids(auditor_api, list_name, **filters):
    """Return the IDs of the items of `/api/{list_name}` that match `filters`, across all pages."""
    matching_ids, query = [], {"limit": 500, **filters}
    while True:
        response = auditor_api.get(f"/api/{list_name}", query)
        assert response.status_code == 200, response.content
        matching_ids += [item["id"] for item in response.json()["items"]]
        if not (cursor := response.json()["cursor"]):
            return matching_ids
        query["cursor"] = cursor


def get_row_ids(*rows):
    return [str(row.id) for row in rows]
