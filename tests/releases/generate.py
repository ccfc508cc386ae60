"""Generate the snapshots of a release: `python -m tests.releases.generate VERSION CHECKOUT`.

CHECKOUT is a checkout of the release with its own `.venv`. The snapshot is written through its API and pages.
"""

import base64
import json
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.releases.deployment import (
    SNAPSHOTS_DIRECTORY,
    compute_totp_code,
    create_deployment,
    create_page_client,
    submit_form,
)
from tests.support.mock_api import build_prompt, build_tool_turn, merge_turns
from tests.support.processes import find_postgres_bin_directory, wait_until
from tests.support.service_stack import RemoteRun

PASSWORD = "a password for tests only"
# With the default of 7 days, the snapshot's pending calls would expire before most test runs.
LONG_EXPIRY_MODULE = """
from approvals.actions import calls
from release_tools import *

calls.DEFAULT_EXPIRY_SECONDS = 100 * 365 * 24 * 3600
"""
RULES = [
    {"name": "Small", "when": "input.amount <= 50", "action": "allow", "daily_sum_of": "amount", "daily_limit": "100"},
    {"name": "Large", "when": "input.amount > 500", "action": "review", "group": "finance", "approvals": 2},
    {"name": "Never", "when": "input.amount > 9000", "action": "deny"},
]
STOCK_SCHEMA = """
CREATE TABLE stock (item TEXT PRIMARY KEY, quantity INTEGER);
CREATE TABLE deliveries (id INTEGER PRIMARY KEY, item TEXT, created_at TEXT DEFAULT CURRENT_TIMESTAMP);
INSERT INTO stock VALUES ('lamp', 10);
"""
INVOICE = {"lines": [{"description": "Stühle 椅子", "price": "19.90", "quantity": 3}], "due": "2027-03-01"}


class RunGenerator:
    """A generator of one run for each stored state. `runs` and `tasks` are keyed by the name of the state."""

    def __init__(self, clients):
        self.clients, self.reviewer, self.runs, self.tasks = clients, clients["reviewer"], {}, {}

    def submit_run(self, name, *turns, **options):
        body = {"prompt": build_prompt(name, *turns, "Done."), "agent": "clerk", **options}
        client = self.clients["submitter"]
        run_id = client.api.post("/runs", json=body, headers={"Idempotency-Key": name}).raise_for_status().json()["id"]
        self.tasks[name] = body
        self.runs[name] = RemoteRun(client, client.stack.mock_api, name, run_id)
        return self.runs[name]

    def decide_call(self, run, verdict="approve", **fields):
        assert self.reviewer.submit_decision(run.wait_for_calls()[0], verdict, **fields) == 200
        return run

    def create_ended_runs(self):
        read_turn = build_tool_turn("get_balance", account="main") | {"thinking": True}
        self.decide_call(
            self.submit_run("completed", read_turn, build_payment_turn(120)), comment="Geprüft ✓"
        ).wait_for_status("completed")
        self.decide_call(
            self.submit_run("completed_builtin", build_tool_turn("write_file", path="a.txt", content="A"))
        ).wait_for_status("completed")
        edited_run = self.submit_run("edited", build_payment_turn(130))
        self.decide_call(edited_run, input={"amount": "110"}).wait_for_status("completed")
        self.decide_call(
            self.submit_run("rejected", build_payment_turn(140)), "reject", comment="Duplicate."
        ).wait_for_status("completed")
        self.submit_run("allowed_by_rule", build_payment_turn("45.50")).wait_for_status("completed")
        self.submit_run("denied", build_payment_turn(9500)).wait_for_status("completed")
        (run := self.submit_run("cancelled", build_payment_turn(150))).wait_for_calls()
        run.site.api.post(f"/runs/{run.id}/cancel").raise_for_status()

    def create_unknown_calls(self, listener):
        timed_out_run = self.submit_run("unknown", build_tool_turn("pay_with_timeout", tag="$tag"))
        self.decide_call(timed_out_run).wait_for_calls(status="unknown")
        request_turn = build_tool_turn(
            "http_request", method="POST", url=f"http://127.0.0.1:{listener.getsockname()[1]}/", body="A"
        )
        run = self.decide_call(self.submit_run("unknown_builtin", request_turn))
        with listener.accept()[0] as connection:
            connection.recv(65536)
        run.wait_for_calls(status="unknown")

    def create_pending_calls(self):
        attachments = [{"name": "notes.txt", "content_base64": base64.b64encode(b"total: 1\n").decode()}]
        for run in [
            self.submit_run("pending", build_payment_turn("120.10") | {"thinking": True}),
            self.submit_run("pending_preview", build_tool_turn("send_invoice", tag="$tag", **INVOICE)),
            self.submit_run("pending_sdk", build_tool_turn("book_table", tag="$tag")),
            self.submit_run("pending_docstring", build_tool_turn("close_account", tag="$tag")),
            self.submit_run(
                "pending_edit",
                build_tool_turn("edit_file", path="notes.txt", old_text="1", new_text="1+1"),
                attachments=attachments,
            ),
            self.submit_run(
                "pending_sql", build_sql_turn("UPDATE stock SET quantity = quantity - 1 WHERE item = 'lamp'")
            ),
            self.submit_run("pending_insert", build_sql_turn("INSERT INTO deliveries (item) VALUES ('lamp')")),
            self.submit_run(
                "pending_email",
                build_tool_turn("send_email", to=["customer@example.com"], subject="Refund", body="Sent."),
            ),
            self.submit_run("pending_demo", agent="demo", prompt="Refund 120 on order 1042"),
            self.submit_run("question", build_tool_turn("ask_person", question="How much?"), build_payment_turn(160)),
        ]:
            run.wait_for_calls()
        partly_approved_run = self.submit_run("half_approved", build_payment_turn(600))
        assert self.clients["finance1"].submit_decision(partly_approved_run.wait_for_calls()[0]) == 200
        turn = merge_turns(
            build_tool_turn("pay", tag="first_of_turn", amount=170),
            build_tool_turn("pay", tag="second_of_turn", amount=180),
        )
        pending_calls = self.submit_run("approved_behind_pending", turn).wait_for_calls(2)
        assert self.reviewer.submit_decision(pending_calls[1]) == 200

    def create_approved_calls(self):
        """Create approved calls, with the site paused so that they do not start."""
        self.clients["admin"].api.post("/pause", json={"paused": True, "reason": "Upgrade"}).raise_for_status()
        self.decide_call(self.submit_run("approved", build_payment_turn(190))).wait_for_status("queued")
        self.decide_call(
            self.submit_run("approved_builtin", build_tool_turn("write_file", path="b.txt", content="B"))
        ).wait_for_status("queued")
        self.submit_run("approved_by_rule", build_payment_turn("30.25")).wait_for_calls(status="approved")


def build_payment_turn(amount):
    return build_tool_turn("pay", tag="$tag", amount=amount)


def build_sql_turn(statement):
    return build_tool_turn("sql_execute", database="stock", sql=statement)


def run_management_command(stack, *arguments):
    completed_process = stack.run_management_command(*arguments)
    assert completed_process.returncode == 0, completed_process.stderr
    return completed_process.stdout


def create_people(stack):
    """Create the accounts in `stack`, and return their API tokens by username."""
    flags_by_username = {
        "admin": ["--role=admin", "--role=auditor"],
        "submitter": ["--role=submitter"],
        "reviewer": ["--role=reviewer"],
        "finance1": ["--role=reviewer", "--group=finance"],
        "finance2": ["--role=reviewer", "--group=finance"],
    }
    return {
        name: run_management_command(stack, "adduser", name, *flags, "--token").split()[-1]
        for name, flags in flags_by_username.items()
    }


def enroll_totp(stack, name):
    """Set the password and the authenticator of the person `name`. Return the TOTP secret and the recovery codes."""

    def extract_secret(page):
        return re.search(r'<code id="secret">(.*?)<', page.text, re.DOTALL)[1].strip()

    with create_page_client(stack) as client:
        invitation_page = client.get(run_management_command(stack, "adduser", name).split()[-1])
        submit_form(client, invitation_page, password=PASSWORD, again=PASSWORD)
        totp_secret = extract_secret(page := client.get("/account/two-step/"))
        page = submit_form(client, page, code=compute_totp_code(totp_secret), current=PASSWORD)
        return {"totp_secret": totp_secret, "recovery_codes": extract_secret(page).split()}


def create_agent_and_rules(stack, admin, port):
    with closing(sqlite3.connect(stack.directory / "data" / "stock.sqlite3")) as connection:
        connection.executescript(STOCK_SCHEMA)
    tools = ["*_file", "ask_person", "sql_execute", "send_email", "http_request"]
    grants = {"tools": tools, "all_user_tools": True, "databases": ["stock"], "hosts": [f"http://127.0.0.1:{port}"]}
    admin.api.post("/agents", json={"name": "clerk", **grants}).raise_for_status()
    for rule in RULES:
        admin.api.post("/rules", json={"tool": "pay", **rule}).raise_for_status()


def stop_sayso(process):
    process.root_process.terminate()
    assert process.root_process.wait(90) == 0


def write_snapshot(stack, output_directory):
    if stack.use_servers:
        dump_options = ["--format=custom", "--no-owner", "--file", output_directory / "database.dump"]
        subprocess.run(
            [find_postgres_bin_directory() / "pg_dump", *dump_options, stack.env["DATABASE_URL"]], check=True
        )
    else:
        with closing(sqlite3.connect(stack.directory / "data" / "sayso.sqlite3")) as connection:
            connection.execute("VACUUM")
    ignore_filter = shutil.ignore_patterns("broker", "address", ".locks", "*.lock")
    shutil.copytree(stack.directory / "data", output_directory / "data", ignore=ignore_filter)


def generate_snapshot(checkout, output_directory, use_servers):
    output_directory.mkdir(parents=True)
    with create_deployment(use_servers) as (stack, _), socket.create_server(("127.0.0.1", 0)) as listener:
        stack.manage_command = [checkout / ".venv/bin/python", checkout / "manage.py"]
        (stack.directory / "long_expiry.py").write_text(LONG_EXPIRY_MODULE)
        stack.env["SAYSO_TOOLS"] = "long_expiry"
        web_process, worker_process = stack.start_sayso("web"), stack.start_sayso("worker")
        tokens = create_people(stack)
        clients = {name: stack.connect_with_token(token) for name, token in tokens.items()}
        admin, generator = clients["admin"], RunGenerator(clients)
        credentials = {"tokens": tokens, "password": PASSWORD, **enroll_totp(stack, "admin")}
        create_agent_and_rules(stack, admin, listener.getsockname()[1])
        generator.create_ended_runs()
        run_management_command(stack, "audit", "rotate-key")
        generator.create_unknown_calls(listener)
        generator.create_pending_calls()
        generator.create_approved_calls()
        stop_sayso(worker_process)
        queued_run = generator.submit_run("queued", build_payment_turn(200))

        run_management_command(
            stack, "audit", "evidence", generator.runs["completed"].id, "-o", output_directory / "evidence.zip"
        )
        (output_directory / "public-key.pem").write_text(run_management_command(stack, "audit", "public-key"))
        wait_until(lambda: admin.api.get(f"/runs/{queued_run.id}/verdict").json()["checkpointed"], "checkpoint")
        api_paths = ["/runs?limit=500", "/calls?limit=500", "/rules", "/agents"]
        responses = {path: admin.api.get(path).raise_for_status().json()["items"] for path in api_paths}
        stop_sayso(web_process)

        run_ids = {name: run.id for name, run in generator.runs.items()}
        manifest = {"credentials": credentials, "run_ids": run_ids, "tasks": generator.tasks, "responses": responses}
        (output_directory / "manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")
        write_snapshot(stack, output_directory)


if __name__ == "__main__":
    version, checkout = sys.argv[1:]
    for database, use_servers in [("sqlite", False), ("postgresql", True)]:
        generate_snapshot(Path(checkout).resolve(), SNAPSHOTS_DIRECTORY / version / database, use_servers)
