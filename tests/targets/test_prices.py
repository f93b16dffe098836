import pytest

from eval_pipeline.targets.prices import CostCalculator
from eval_pipeline.targets.protocol import TokenUsage
from tests.targets.support import parse_target_spec

USAGE = TokenUsage(input=1000, cached=400, output=100, reasoning=50)


def build_calculator(model="mine", **settings):
    return CostCalculator(
        parse_target_spec({"kind": "openai", "base_url": "http://127.0.0.1:1", "model": model} | settings)
    )


@pytest.mark.parametrize(("cached", "cost"), [(None, 0.003), (0, 0.0022)])
def test_plan_price_overrides_published_price(cached, cost):
    calculator = build_calculator("gpt-4o-mini", price={"input": 2, "cached_input": cached, "output": 10})
    assert calculator.is_price_known and calculator.compute_cost(USAGE, "gpt-4o") == pytest.approx(cost)
    assert calculator.compute_cost(None, "gpt-4o") is None


@pytest.mark.parametrize(
    ("planned", "served"),
    [("gpt-4o-mini", None), ("openai/gpt-4o-mini", "alias"), ("deployment", "gpt-4o-mini-2024-07-18")],
)
def test_published_price_is_found_by_planned_or_served_model(planned, served):
    assert build_calculator(planned).compute_cost(USAGE, served) == pytest.approx(
        (600 * 0.15 + 400 * 0.075 + 100 * 0.6) / 1e6
    )
    assert build_calculator(planned).is_price_known == ("gpt" in planned)


def test_writing_to_the_cache_costs_more_than_input():
    usage = TokenUsage(input=1_000_000, cache_written=1_000_000)
    assert build_calculator("claude-haiku-4-5").compute_cost(usage, None) == pytest.approx(1.25)
    assert build_calculator(price={"input": 2, "cache_write": 4, "output": 0}).compute_cost(usage, None) == 4


@pytest.mark.parametrize("model", ["mine", "mistral-small", "gpt-oss-20b", "claude-unheard-of"])
def test_unknown_price_gives_no_cost(model):
    assert (
        not build_calculator(model).is_price_known
        and build_calculator(model).compute_cost(USAGE, model) is None
    )


@pytest.mark.parametrize("spec", [{"kind": "embedded"}, {"kind": "recorded", "file": "a.jsonl"}])
def test_unbilled_targets_have_known_price_and_no_cost(spec):
    calculator = CostCalculator(parse_target_spec(spec))
    assert calculator.is_price_known and calculator.compute_cost(USAGE, "gpt-4o") is None


def test_an_endpoint_that_reports_no_usage_cannot_be_capped():
    spec = {"kind": "http", "url": "http://127.0.0.1:1", "output": "a", "price": {"input": 1, "output": 1}}
    assert (
        not CostCalculator(parse_target_spec(spec)).is_price_known
        and CostCalculator(parse_target_spec(spec | {"usage": "u"})).is_price_known
    )
