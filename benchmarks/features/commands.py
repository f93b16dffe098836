"""Each command as a whole process, with two reference measurements."""

import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.features.project import Project
from benchmarks.features.timing import Timings
from benchmarks.processes import EVALPIPE, Measured, measure

COUNTING = "SELECT run, check_id, avg(is_right::INT) FROM results GROUP BY ALL"
_GATE_REFUSES = 4


def time_commands(project: Project, timings: Timings, rounds: int) -> None:
    def time_command(feature: str, *command: str | Path, before: Callable[[], object] = lambda: None) -> None:
        def measure_once() -> Measured:
            before()
            return measure(command or build_label_command(), codes=(0, _GATE_REFUSES))

        if timings.wants(feature):
            timings.add(feature, "CLI", sorted(measure_once() for _ in range(rounds))[rounds // 2])

    def build_label_command() -> list[str]:
        return [EVALPIPE, "label", "cases", project.reference, f"q1={next(project.labels)}"]

    def fix_label() -> None:
        measure(build_label_command())

    def clear_comparison_cache() -> None:
        """Restore the cache state of two runs that have just finished."""
        for run in (baseline, candidate):
            measure([EVALPIPE, "show", run])
        for cache_file in Path(".evalpipe").glob("runs/*/notes/moves*"):
            cache_file.unlink()

    baseline, candidate, has_questions = project.a, project.b, not project.shape.free_text
    time_command("yardstick: import dagster", sys.executable, "-c", "import dagster")
    if has_questions:
        join = Path(__file__).with_name("bare_join.py")
        time_command(
            "yardstick: bare DuckDB join",
            sys.executable,
            join,
            baseline,
            candidate,
            str(project.shape.questions),
        )
    time_command("label")
    time_command("show, after a fix", EVALPIPE, "show", candidate, before=fix_label)
    time_command("show", EVALPIPE, "show", candidate)
    time_command("compare", EVALPIPE, "compare", baseline, candidate, before=clear_comparison_cache)
    time_command("compare, after a fix", EVALPIPE, "compare", baseline, candidate, before=fix_label)
    commands = {
        "compare, again": f"compare {baseline} {candidate}",
        "compare's cases": f"compare {baseline} {candidate} --cases q1",
        "gate, on stored runs": "gate bot@2 --set cases",
        "publish, refused": "publish bot@2",
        "status": "status",
        "runs": "runs",
        "trend": "trend bot",
        "diagnose": f"diagnose {candidate} --no-themes",
        "cutoff": f"cutoff {candidate} q3" if has_questions else "",
        "report": f"report {candidate} --output report.html",
        "report of a comparison": f"report {candidate} --against {baseline} --output report.html",
        "export": f"export {candidate} --output rows.csv",
        "suspects": "suspects cases",
        "size": "size cases",
        "set show": "set show cases",
        "set diff": "set diff cases@1 cases",
        "set history": "set history cases",
        "set export": "set export cases --output set.csv",
        "doctor": "doctor",
    }
    for feature, command in commands.items():
        if command:
            time_command(feature, EVALPIPE, *command.split())
    time_command("sql", EVALPIPE, "sql", COUNTING)
    time_command("runs, after a fix", EVALPIPE, "runs", before=fix_label)
    for name in ("rows.csv", "set.csv"):
        Path(name).unlink(missing_ok=True)
