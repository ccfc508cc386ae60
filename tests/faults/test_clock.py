"""Tests of a deployment whose processes see the clock being set back."""

import pytest

from tests.support.processes import wait_until
from tests.support.service_stack import ServiceStack

SITECUSTOMIZE_SOURCE = """
from datetime import timedelta
from pathlib import Path

from django.utils import timezone

get_real_time = timezone.now
timezone.now = lambda: get_real_time() - timedelta(hours=Path(__file__).with_name("set_back").exists())
"""


@pytest.mark.once
def test_retried_and_new_runs_complete_after_clock_is_set_back(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE_SOURCE)
    with ServiceStack(use_servers=False, PYTHONPATH=str(tmp_path)) as stack:
        stack.start_sayso()
        site = stack.connect_as_new_person("operator", "submitter")
        limited_run = site.submit_run({"text": "Done.", "fail": [429, 429]})
        wait_until(
            lambda: limited_run.list_model_requests() and limited_run.get_run_state()["status"] == "queued", "retry"
        )
        (tmp_path / "set_back").touch()
        site.submit_run("Done.").wait_for_status("completed")
        assert limited_run.wait_for_status("completed")["answer"] == "Done."
