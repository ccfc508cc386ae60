"""Fixtures for tests of rules and agents: an admin, an API client and a reviewer group."""

import pytest


class JsonApiClient:
    """An API client for one person that sends and returns JSON and asserts the response status."""

    def __init__(self, client):
        self.client = client

    def __call__(self, method, path, body=None, *, expected_status=200):
        send_request = getattr(self.client, method)
        response = (
            send_request(f"/api/{path}")
            if body is None
            else send_request(f"/api/{path}", body, content_type="application/json")
        )
        assert response.status_code == expected_status, response.content
        return response.json() if response.content else None

    def create_rule(self, tool, action, when="", **fields):
        return self(
            "post",
            "rules",
            {"name": action, "tool": tool, "action": action, "when": when} | fields,
            expected_status=201,
        )

    def create_agent(self, name, *tools, **fields):
        return self("post", "agents", {"name": name, "tools": tools} | fields, expected_status=201)

    def get_validation_problems(self, path, **body):
        return self("post", path, body, expected_status=422)["problems"]


@pytest.fixture
def admin(app):
    return app.create_person("admin1", "admin")


@pytest.fixture
def admin_api(app, admin):
    return JsonApiClient(app.create_api_client(admin))


@pytest.fixture
def finance_reviewers(app):
    return [app.create_person(name, "reviewer", groups=["finance"]) for name in ("finance1", "finance2")]
