"""Tests of the run page and the task form."""

import re

from django.core.files.uploadedfile import SimpleUploadedFile

from approvals.models import Agent, Run
from tests.support.mock_api import build_prompt, build_tool_turn
from tests.views.review.test_queue import extract_page_text


def test_long_run_shows_latest_turns_and_loads_earlier_turns_on_request(app, django_assert_max_num_queries):
    run = app.submit_run({**build_tool_turn("lookup"), "repeat": 19}, "The end.")
    client = app.create_page_client(app.submitter)
    with django_assert_max_num_queries(12):
        response = client.get(f"/runs/{run.id}")
    assert "The end." in response.text and run.tag in response.text
    turn_numbers = []
    while True:
        turn_numbers[:0] = map(int, re.findall(r"</b> turn (\d+)", response.text))
        if not (link_match := re.search(r'hx-get="([^"]+/before/\d+)"', response.text)):
            break
        response = client.get(link_match[1])
    assert turn_numbers == list(range(1, 21))


def test_poll_returns_204_until_run_changes(app):
    run, client = app.submit_run(build_tool_turn("pay", tag="$tag"), "Paid."), app.create_page_client(app.submitter)
    response = client.get(f"/runs/{run.id}")
    assert "Waiting for a decision on 1 call, from reviewer1." in extract_page_text(response)
    poll_params = {name: response.context[name] for name in ("poll_version", "poll_start_seq")}
    assert client.get(f"/runs/{run.id}/changes", poll_params).status_code == 204
    app.submit_decision(run.get_pending_call())
    assert "Paid." in client.get(f"/runs/{run.id}/changes", poll_params).text


def test_unknown_cost_is_not_displayed_as_zero(app):
    page_text = extract_page_text(
        app.create_page_client(app.submitter).get(f"/runs/{app.submit_run('Hi.', model='some-new-model').id}")
    )
    assert "cost unknown" in page_text and "$0" not in page_text


def test_renewing_budget_resumes_stopped_run(app):
    app.update_policy_row(Agent.objects.get(name="default"), budget="0.01")
    run = app.submit_run({**build_tool_turn("lookup"), "usage": {"output_tokens": 9000}}, "Done.")
    client = app.create_page_client(app.submitter)
    assert "Go on with the same budget" in extract_page_text(client.get(f"/runs/{run.id}"))
    client.post(f"/runs/{run.id}/go-on")
    app.drive_queued_runs()
    assert run.status == "completed"


def test_web_searches_are_displayed_and_only_http_citations_are_linked(app):
    search_result = {
        "type": "web_search_result",
        "url": "https://example.com/a",
        "title": "Page A",
        "encrypted_content": "zzz",
    }
    citation_fields = {"type": "web_search_result_location", "cited_text": "x", "encrypted_index": "zzz"}
    citations = [
        citation_fields | {"url": search_result["url"], "title": "Page A"},
        citation_fields | {"url": "javascript:x", "title": "Page B"},
    ]
    blocks = [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "rates today"}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [search_result]},
        {"type": "text", "text": "Rates rose", "citations": citations},
    ]
    response = app.create_page_client(app.submitter).get(
        f"/runs/{app.submit_run({'blocks': blocks, 'text': ' today.'}).id}"
    )
    assert "Searched the web rates today" in extract_page_text(
        response
    ) and "Rates rose [1] [2] today." in extract_page_text(response)
    assert 'href="https://example.com/a"' in response.text and 'href="javascript' not in response.text


def test_workspace_file_is_served_as_attachment_with_access_checks(app):
    run = app.submit_run(build_tool_turn("write_file", path="out/a.html", content="<script>1</script>"), "Done.")
    app.submit_decision(run.get_pending_call())
    client = app.create_page_client(app.submitter)
    response = client.get(f"/runs/{run.id}/files/out/a.html")
    assert response.getvalue() == b"<script>1</script>"
    assert (response["Content-Type"], response["Content-Disposition"][:10]) == (
        "application/octet-stream",
        "attachment",
    )
    assert client.get(f"/runs/{run.id}/files/../../keys/django.key").status_code == 404
    assert (
        app.create_page_client(app.create_person("other", "submitter"))
        .get(f"/runs/{run.id}/files/out/a.html")
        .status_code
        == 404
    )


def test_resubmitted_form_creates_one_run_unless_modified(app):
    client, form_data = app.create_page_client(app.submitter), {"nonce": "n1", "agent": "default", "prompt": "One"}
    assert client.post("/new", form_data).url == client.post("/new", form_data).url
    client.post("/new", form_data | {"prompt": "Two"})
    client.post("/new", form_data | {"nonce": "n2"})
    assert Run.objects.count() == 3


def test_invalid_task_form_preserves_input_and_shows_field_error(app):
    client = app.create_page_client(app.submitter)
    for expected_field, invalid_fields in [("prompt", {"prompt": "Kept\0"}), ("tool_choice", {"tool_choice": "any"})]:
        response = client.post("/new", {"agent": "default", "prompt": "Kept"} | invalid_fields)
        assert (response.status_code, list(response.context["form"].errors)) == (422, [expected_field])
        assert "Kept" in response.text
    assert not Run.objects.exists()


def test_restart_form_prefills_task_and_attachments(app):
    client, prompt = app.create_page_client(app.submitter), build_prompt("again", "Done.")
    form_data = {"agent": "default", "prompt": prompt, "max_turns": 3}
    client.post("/new", form_data | {"attachments": SimpleUploadedFile("a.csv", b"1,2")})
    original_run = Run.objects.get()
    initial_data = client.get(restart_url := f"/new?from={original_run.id}").context["form"].initial
    assert initial_data.items() >= form_data.items()
    client.post(restart_url, form_data | {"reused_attachments": "a.csv"})
    assert (Run.objects.latest("id").workspace / "a.csv").read_bytes() == b"1,2"
    (original_run.workspace / "a.csv").write_text("3,4")
    assert "The earlier run changed a.csv" in extract_page_text(
        client.post(restart_url, form_data | {"reused_attachments": "a.csv"})
    )


def test_scripted_agent_is_labelled_on_form_run_and_queue_pages(app):
    client = app.create_page_client(app.create_person("operator1", "submitter", "reviewer"))
    run_url = client.post("/new", {"agent": "demo", "prompt": "Refund 120 on order 1042"}).url
    app.drive_queued_runs()
    for url in ("/new", run_url, "/queue", "/queue/changes", "/queue/batch"):
        assert "scripted" in extract_page_text(client.get(url))
