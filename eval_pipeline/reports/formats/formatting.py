"""Shared formatting of numbers and verdicts."""

from collections.abc import Sequence

from eval_pipeline.reports.formats.blocks import StyledText, Tone
from eval_pipeline.statistics.paired import Verdict

# A rate over fewer cases than this is greyed.
MIN_RELIABLE_CASES = 10

VERDICT_LABELS = {
    Verdict.BETTER: "Better",
    Verdict.LEANING_BETTER: "Leaning better",
    Verdict.CANT_TELL: "Can't tell",
    Verdict.LEANING_WORSE: "Leaning worse",
    Verdict.WORSE: "Worse",
    Verdict.NOT_ASKED: "Not asked",
}
VERDICT_TONES: dict[Verdict, Tone] = {
    Verdict.BETTER: "good",
    Verdict.WORSE: "bad",
    Verdict.LEANING_WORSE: "warning",
}
GATES = {"pass": "Pass", "review": "Review", "block": "Block", "no_evidence": "No evidence"}
GATE_TONES: dict[str, Tone] = {"pass": "good", "review": "warning", "block": "bad", "no_evidence": "warning"}
STATUS_TONES: dict[str, Tone] = {"completed": "good", "failed": "bad", "cancelled": "warning"}


def format_percent(rate: float | None) -> str:
    if rate is None:
        return "–"
    # A rate strictly between 0 and 1 must not round to 0% or 100%.
    if 0.995 <= rate < 1:
        return f"{min(rate, 0.999):.1%}"
    return f"{max(rate, 0.001):.1%}" if 0 < rate <= 0.005 else f"{rate:.0%}"


def share(count: int, total: int) -> StyledText:
    text = f"{format_percent(count / total)} ({count:,} of {total:,})" if total else "– (0 of 0)"
    return StyledText(text, "quiet" if total < MIN_RELIABLE_CASES else "plain")


def format_interval(interval: tuple[float, float] | None) -> str:
    return f"{format_percent(interval[0])} to {format_percent(interval[1])}" if interval else "–"


def format_points(change: float) -> str:
    return f"{change * 100:+.1f}".replace("-0.0", "+0.0")


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith(('ch', 'x', 'ss')) else 's'}"


def join_with_and(items: Sequence[str], max_items: int = 6) -> str:
    if len(items) > max_items:
        items = [*items[: max_items - 1], f"{len(items) - max_items + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def capitalize_first(text: str) -> str:
    """Capitalize the first letter of `text`, unless it starts with a version name such as support@2."""
    return text if "@" in text.partition(" ")[0] else text[:1].upper() + text[1:]


def format_dollars(amount: float | None) -> str:
    return "unknown" if amount is None else "under $0.0001" if 0 < amount < 0.00005 else f"${amount:,.4f}"


def format_cost_per_1000(cost_per_answer: float | None) -> str:
    """Format the cost of 1,000 answers, because the cost of one is too small to read."""
    return format_dollars(None if cost_per_answer is None else cost_per_answer * 1000)


def format_duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "–"
    return (
        f"{milliseconds / 1000:,.1f} s"
        if milliseconds >= 10_000
        else f"{milliseconds:,.{0 if milliseconds >= 10 else 1}f} ms"
    )


def format_age(seconds: float) -> str:
    for unit_seconds, unit in ((86_400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= unit_seconds:
            return f"{format_count(int(seconds // unit_seconds), unit)} ago"
    return "under a minute ago"


def format_timestamp(iso_timestamp: str) -> str:
    return f"{iso_timestamp[:10]} {iso_timestamp[11:16]} UTC"


def truncate_text(value: object, max_length: int = 120) -> str:
    text = "" if value is None else " ".join(str(value)[: max_length * 4].split())
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def format_fields(fields: dict[str, str], max_length: int = 120) -> str:
    """Format `fields` on one line. Omit the name if there is only one field."""
    include_names = len(fields) > 1
    return truncate_text(
        "; ".join(f"{name}: {text}" if include_names else text for name, text in fields.items()), max_length
    )
