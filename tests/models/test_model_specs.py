"""Tests of computing the cost of model usage."""

import pytest
from genai_prices import Usage, calc_price

from approvals.models.model_specs import compute_cost_micros

pytestmark = pytest.mark.once
USAGE = {
    "input_tokens": 1000,
    "cache_creation_input_tokens": 2000,
    "cache_read_input_tokens": 40_000,
    "output_tokens": 500,
}


@pytest.mark.parametrize(
    "model", ["claude-opus-4-8", "claude-opus-5", "claude-sonnet-4-6", "claude-haiku-4-5-20251001"]
)
def test_cost_matches_genai_prices(model):
    usage = Usage(input_tokens=43_000, cache_write_tokens=2000, cache_read_tokens=40_000, output_tokens=500)
    assert compute_cost_micros(model, USAGE) == calc_price(usage, model, provider_id="anthropic").total_price * 10**6


def test_cost_includes_web_search_and_long_prompt_surcharges():
    assert compute_cost_micros("claude-opus-5-6", {"server_tool_use": {"web_search_requests": 3}}) == 30_000
    assert compute_cost_micros("claude-haiku-5-5", {"input_tokens": 200_000}) == 100_000


def test_cost_of_unknown_model_is_none():
    assert compute_cost_micros("claude-unheard-of", USAGE) is None
