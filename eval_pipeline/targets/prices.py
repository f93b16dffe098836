"""Computes call costs from the plan's price, or else the published one. Unknown is None, never 0."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from urllib.parse import urlsplit

from eval_pipeline.plans.target_specs import TargetSpec
from eval_pipeline.plans.url_validation import LOOPBACK
from eval_pipeline.targets.protocol import TokenUsage

# Nobody runs these on their own machine, so a local server that offers one is a gateway to a paid service.
_HOSTED_ONLY = re.compile(r"(^|/)(gpt-(?!oss)|o\d|claude|gemini|grok)", re.I)

# Anthropic charges this much more for input that it writes to its five-minute cache.
_CACHE_WRITE_FACTOR = 1.25

# Maps input, cache-read, cache-write and output token counts to USD.
CostFunction = Callable[[int, int, int, int], float | None]


class CostCalculator:
    def __init__(self, spec: TargetSpec) -> None:
        self._spec = spec
        self._free = not spec.is_billed
        self._url, self._model = spec.endpoint or ("", "")

    @property
    def is_price_known(self) -> bool:
        """Whether a spend cap can be enforced."""
        if self._free or (self._spec.price and self._spec.price.is_free):
            return True
        if not self._spec.can_report_usage:
            return False
        return self._spec.price is not None or _find_published_price(self._url, self._model) is not None

    def compute_cost(self, usage: TokenUsage | None, model: str | None) -> float | None:
        """Return the cost in USD, or None if unknown. `model` is the name that the server reported."""
        price = self._spec.price
        if price and price.is_free:
            return 0.0
        if usage is None or self._free:
            return None
        cached = min(usage.cached, usage.input)
        cache_written = min(usage.cache_written, usage.input - cached)
        if price:
            read_price = price.input if price.cached_input is None else price.cached_input
            write_price = (
                price.input * _CACHE_WRITE_FACTOR if price.cache_write is None else price.cache_write
            )
            input_cost = (
                (usage.input - cached - cache_written) * price.input
                + cached * read_price
                + cache_written * write_price
            )
            return (input_cost + usage.output * price.output) / 1e6
        cost_function = _find_published_price(self._url, model or "") or _find_published_price(
            self._url, self._model
        )
        return cost_function(usage.input, cached, cache_written, usage.output) if cost_function else None


@cache
def _find_published_price(url: str, model: str) -> CostFunction | None:
    is_local = urlsplit(url).hostname in (None, LOOPBACK, "::1", "0.0.0.0")
    if not model or (is_local and not _HOSTED_ONLY.search(model)):
        return None

    import genai_prices
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    try:
        host = snapshot.find_provider(None, None, url)
    except LookupError:
        # A gateway or a team's own server. An open model's price at its maker says nothing about it.
        if not _HOSTED_ONLY.search(model):
            return None
        host, model = None, model.rpartition("/")[2]
    try:
        provider, model_info = snapshot.find_provider_model(model, host, None, None)
    except LookupError:
        return None

    @lru_cache(maxsize=10_000)
    def compute_cost(input_tokens: int, cached: int, cache_written: int, output_tokens: int) -> float | None:
        usage = genai_prices.Usage(
            input_tokens=input_tokens,
            cache_read_tokens=cached,
            cache_write_tokens=cache_written or None,
            output_tokens=output_tokens,
        )
        try:
            return float(model_info.calc_price(usage, provider).total_price)
        except LookupError, ValueError:
            return None

    return compute_cost
