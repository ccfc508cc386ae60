"""The capabilities and prices of each known model."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

from approvals.models.agent import SCRIPTED_MODEL

WEB_SEARCH_COST_MICROS = 10_000


@dataclass(frozen=True)
class ModelSpec:
    # Dollars per million input, output and cache-read tokens, space-separated. Empty if unknown.
    prices: str = ""
    can_force_tool_use: bool = True
    # True if text between tool calls arrives in thinking blocks, which are empty unless requested.
    has_narration_in_thinking: bool = False
    max_output_tokens: int = 128_000
    # Above this many prompt tokens, every price is five times as high.
    long_prompt_threshold: int | None = None


MODEL_SPECS = {
    "claude-opus-5-6": ModelSpec("4 20 0.20", can_force_tool_use=False, has_narration_in_thinking=True),
    "claude-opus-5-5": ModelSpec("4 20 0.20", can_force_tool_use=False, has_narration_in_thinking=True),
    "claude-sonnet-5-6": ModelSpec("2 10 0.10", can_force_tool_use=False, has_narration_in_thinking=True),
    "claude-sonnet-5-5": ModelSpec("2 10 0.10", can_force_tool_use=False, has_narration_in_thinking=True),
    "claude-haiku-5-5": ModelSpec("0.10 0.50 0.01", long_prompt_threshold=100_000),
    "claude-fable-5-2": ModelSpec("8 40 0.20", can_force_tool_use=False, has_narration_in_thinking=True),
    "claude-mythos-5-2": ModelSpec("8 40 0.20", can_force_tool_use=False, has_narration_in_thinking=True),
    "claude-opus-5": ModelSpec("5 25 0.50"),
    "claude-opus-4-8": ModelSpec("5 25 0.50"),
    "claude-opus-4-7": ModelSpec("5 25 0.50"),
    "claude-opus-4-6": ModelSpec("5 25 0.50"),
    "claude-sonnet-5": ModelSpec("2 10 0.20"),
    "claude-sonnet-4-6": ModelSpec("3 15 0.30"),
    "claude-haiku-4-5": ModelSpec("1 5 0.10", max_output_tokens=64_000),
}


@lru_cache(maxsize=200)
def get_model_spec(model_id: str) -> ModelSpec:
    if model_id == SCRIPTED_MODEL:
        return ModelSpec("0 0 0", can_force_tool_use=False)
    return MODEL_SPECS.get(re.sub(r"-\d{8}$", "", model_id), ModelSpec())


def count_prompt_tokens(usage: dict[str, Any]) -> int:
    return sum(usage.get(f"{prefix}input_tokens") or 0 for prefix in ("", "cache_creation_", "cache_read_"))


def count_total_tokens(usage: dict[str, Any]) -> int:
    return count_prompt_tokens(usage) + (usage.get("output_tokens") or 0)


def compute_cost_micros(model_id: str, usage: dict[str, Any]) -> int | None:
    """Return the cost of `usage` in millionths of a dollar, or None if the price of `model_id` is unknown."""
    if not (model_spec := get_model_spec(model_id)).prices:
        return None
    input_price, output_price, cache_read_price = map(Decimal, model_spec.prices.split())
    cache_write_1h_tokens = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
    cache_write_5m_tokens = (usage.get("cache_creation_input_tokens") or 0) - cache_write_1h_tokens
    cost_micros = (
        input_price
        * ((usage.get("input_tokens") or 0) + Decimal("1.25") * cache_write_5m_tokens + 2 * cache_write_1h_tokens)
        + cache_read_price * (usage.get("cache_read_input_tokens") or 0)
        + output_price * (usage.get("output_tokens") or 0)
    )
    if model_spec.long_prompt_threshold and count_prompt_tokens(usage) > model_spec.long_prompt_threshold:
        cost_micros *= 5
    web_search_count = (usage.get("server_tool_use") or {}).get("web_search_requests") or 0
    return round(cost_micros) + WEB_SEARCH_COST_MICROS * web_search_count
