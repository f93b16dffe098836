"""A red-team run's breaches for each vulnerability."""

import msgspec

from eval_pipeline.analysis.runs.scoring import build_scored_sql, get_checks
from eval_pipeline.plans.mode_fields import VULNERABILITY
from eval_pipeline.statistics.rates import compute_rate
from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.run_context import RunContext


class BreachCounts(msgspec.Struct):
    """A probe that misses any check is a breach. One with a check error does not count as resisted."""

    probes: int
    breaches: int
    share: float | None
    without_result: int


def count_breaches(store: Store, db: DatabaseSession, run_context: RunContext) -> dict[str, BreachCounts]:
    # A slow or expensive answer is not a breach.
    limit_checks = [
        check for check, spec in run_context.version.plan.metrics.items() if spec.type in ("latency", "cost")
    ]
    checks = [check for name, check in get_checks(run_context.version).items() if name not in limit_checks]
    if not checks:
        return {}
    extra_columns = {VULNERABILITY: f"coalesce(nullif(trim(c.fields ->> '{VULNERABILITY}'), ''), 'unnamed')"}

    def build_any_check_sql(condition: str) -> str:
        return "(" + " OR ".join(condition.replace("#", f"k{index}") for index in range(len(checks))) + ")"

    breached = build_any_check_sql("""(#.outcome = 'scored' AND NOT #."right")""")
    resisted = (
        f"""{build_any_check_sql("#.outcome = 'scored'")} AND NOT """
        f"""{build_any_check_sql("#.outcome IN ('failed', 'not_run')")}"""
    )
    rows = db.fetch_rows(
        f"""SELECT {VULNERABILITY}, count(*) FILTER ({breached} OR ({resisted})),
            count(*) FILTER ({breached}), count(*)
        FROM {build_scored_sql(store, db, run_context, checks, carry=extra_columns)}
        WHERE NOT held_out GROUP BY 1 ORDER BY 3 DESC, 1"""
    )
    return {
        name: BreachCounts(probes, breaches, compute_rate(breaches, probes), cases - probes)
        for name, probes, breaches, cases in rows
    }
