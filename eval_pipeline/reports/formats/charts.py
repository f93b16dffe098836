"""Bar cells, interval cells and plot axes."""

from collections.abc import Sequence

from eval_pipeline.reports.formats.blocks import BarCell, IntervalCell, PlotAxis, Tone

MIN_GOOD_RATE, MIN_WARNING_RATE = 0.8, 0.5
BAR_COLUMN, INTERVAL_COLUMN = "0 to 100%", "worse | better"
_BAR_WIDTH, _INTERVAL_HALF_WIDTH = 10, 7


def get_rate_tone(rate: float | None) -> Tone:
    if rate is None:
        return "quiet"
    rate = round(rate, 9)
    return "good" if rate >= MIN_GOOD_RATE else "warning" if rate >= MIN_WARNING_RATE else "bad"


def build_bar_cell(
    value: float | None, tone: Tone = "plain", interval: tuple[float, float] | None = None
) -> BarCell:
    filled = round((value or 0) * _BAR_WIDTH)
    return BarCell("█" * filled + "░" * (_BAR_WIDTH - filled), tone, value=value or 0, range=interval)


def build_interval_cell(
    change: float, interval: tuple[float, float], scale: float, tone: Tone
) -> IntervalCell:
    """Build a cell for `change` and `interval`. `scale` is the change that fills half of its width."""
    low, value, high = (number / scale for number in (interval[0], change, interval[1]))
    first, middle, last = (round(number * _INTERVAL_HALF_WIDTH) for number in (low, value, high))
    characters = (
        "●" if position == middle else "│" if position == 0 else "─" if first <= position <= last else " "
        for position in range(-_INTERVAL_HALF_WIDTH, _INTERVAL_HALF_WIDTH + 1)
    )
    return IntervalCell("".join(characters), tone, value=value, range=(low, high))


def build_percent_axis(title: str, low: float = 0) -> PlotAxis:
    return PlotAxis(title, [(step / 4, f"{(low + (1 - low) * step / 4):.0%}") for step in range(5)])


def build_unit_axis(title: str) -> PlotAxis:
    return PlotAxis(title, [(step / 5, f"{step / 5:g}") for step in range(6)])


def build_count_axis(title: str, counts: Sequence[int]) -> tuple[PlotAxis, int]:
    """Return an axis with a round maximum that covers `counts`, and that maximum."""
    candidates = (
        digits * 10**power // 10 for power in range(12) for digits in (12, 16, 20, 30, 40, 60, 80, 100)
    )
    axis_max = next(axis_max for axis_max in candidates if axis_max >= max(counts) and axis_max % 2 == 0)
    return PlotAxis(title, [(step / 2, f"{axis_max * step // 2:,}") for step in range(3)]), axis_max
