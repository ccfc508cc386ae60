"""Tests of the `seed` command, and of the pages and search over its year of synthetic data."""

import html
import io
import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from django.core.management import CommandError, call_command
from django.test import Client

from approvals.actions.runs.decisions import Decision, apply_decision
from approvals.agent.driver import RunDriver
from approvals.agent.worker_state import WorkerState
from approvals.audit.actor import Actor
from approvals.management.seeding import tools
from approvals.models import Call, Person, Run
from approvals.search import paging
from approvals.search.filters import CallFilters, RunFilters
from approvals.search.time_ids import extract_id_date
from approvals.views.display.units import format_dollars
from tools import registry

pytestmark = pytest.mark.usefixtures("no_checkpoint_file")


def sign_in_as_person(username):
    client = Client()
    client.force_login(person := Person.objects.get(username=username))
    return person, client


def test_seeded_data_is_consistent_and_pending_calls_execute(seeded_database, mock_api, monkeypatch):
    assert (Run.objects.count(), Call.objects.count(), Call.objects.filter(status="pending").count()) == (200, 800, 8)
    for model_class in (Run, Call):
        creation_times = list(model_class.objects.order_by("id").values_list("id", "created_at"))
        assert [created_at for _, created_at in creation_times] == sorted(
            created_at for _, created_at in creation_times
        )
        assert all(extract_id_date(row_id) == created_at.date() for row_id, created_at in creation_times)
    monkeypatch.setattr(registry, "get_user_tools", lambda: registry.load_module_tools(tools.__name__))
    for call in Call.objects.filter(status="pending"):
        for username in ("reviewer1", "reviewer2")[: len(call.demands)]:
            apply_decision(
                Decision(call.id, "approve", call.digest),
                actor=Actor.from_person(Person.objects.get(username=username)),
            )
        RunDriver(call.run_id, WorkerState()).drive_run()
        call.refresh_from_db()
        assert call.status == "succeeded"
    call_command("audit", "verify", stdout=io.StringIO())


def test_seed_refuses_database_with_runs(app):
    app.submit_run("Hello.")
    with pytest.raises(CommandError, match="contains runs"):
        call_command("seed", runs=10)
    assert (Run.objects.count(), Person.objects.count()) == (1, 2)


def test_overview_statistics_match_linked_lists(seeded_database):
    Person.objects.filter(username="submitter2").update(roles=["submitter", "reviewer"])
    for username, day_count in [("auditor1", 365), ("submitter2", 90), ("submitter1", 365)]:
        person, client = sign_in_as_person(username)
        page_html = client.get("/overview", {"days": day_count}).content.decode()
        chart_entries = re.findall(
            r'<li><a href="([^"]+)">\s*<span.*?<span class="numeric">([^<\n]+)', page_html, re.DOTALL
        )
        assert len(chart_entries) > 20
        for chart_url, displayed_value in chart_entries:
            parsed_url = urlsplit(html.unescape(chart_url))
            filters_class = {"/calls": CallFilters, "/runs": RunFilters}[parsed_url.path]
            rows = filters_class.parse_query_parameters(dict(parse_qsl(parsed_url.query))).build_result_set(person).rows
            costs_micros = rows.values_list("cost_micros", flat=True) if filters_class is RunFilters else None
            assert displayed_value == (
                f"{rows.count():,}" if costs_micros is None else format_dollars(sum(costs_micros))
            ), chart_url


def test_pagination_returns_every_call_in_both_directions(seeded_database):
    _, client = sign_in_as_person("auditor1")
    query, pages = "?tool=sample_customer", []
    while query:
        list_page = client.get(f"/calls{query}").context["list_page"]
        pages.append(list_page.rows)
        query = list_page.has_older and list_page.links["older"]
    assert [call for page in pages for call in page] == list(
        Call.objects.filter(tool="sample_customer").order_by("-id")
    )
    for page in reversed(pages[:-1]):
        list_page = client.get(f"/calls{list_page.links['newer']}").context["list_page"]
        assert list_page.rows == page
    assert not list_page.has_newer


def test_search_pagination_returns_same_rows_for_every_scan_strategy(seeded_database, monkeypatch):
    monkeypatch.setattr(paging, "PROBE_ROW_COUNT", 60)
    monkeypatch.setattr(paging, "MIN_PROBE_MATCH_COUNT", 2)
    for query in ("sample", "refund", "100007", "kirik", "nowhere"):
        result_set = CallFilters(q=query).build_result_set(None)
        for is_descending in (True, False):
            rows = []
            while page := result_set.get_page(rows[-1].id if rows else None, 40, newest_first=is_descending):
                rows += page
            assert rows == list(result_set.rows.order_by("-id" if is_descending else "id"))
