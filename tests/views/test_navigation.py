"""Tests of the navigation links, the error pages and the Content Security Policy."""

import re

import pytest
from django.test import Client


@pytest.mark.parametrize("role", ["submitter", "reviewer", "auditor", "admin"])
def test_navigation_links_only_to_pages_permitted_for_role(app, role):
    client = app.create_page_client(app.create_person("someone", role))
    response = client.get("/", follow=True)
    assert response.status_code == 200
    link_urls = re.findall('<a [^>]*href="(/[^"]+)"', response.text.partition("</header>")[0])
    assert len(link_urls) > 2
    assert {link_url: client.get(link_url).status_code for link_url in link_urls} == dict.fromkeys(link_urls, 200)


def test_error_pages_use_shared_template(app):
    csrf_client = Client(enforce_csrf_checks=True)
    csrf_client.force_login(app.submitter)
    responses = [
        csrf_client.get("/", headers={"Host": "other.example.com"}),
        csrf_client.post("/new"),
        csrf_client.get("/nothing"),
    ]
    assert [response.status_code for response in responses] == [400, 403, 404]
    assert all('id="error-message"' in response.text for response in responses)


def test_pages_set_content_security_policy_header(db, client):
    assert client.get("/accounts/login/")["Content-Security-Policy"] == (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; object-src 'none'; frame-ancestors 'none'"
    )
