"""The Python API, called in a process that has imported it, as a notebook has."""

from collections.abc import Callable

import pandas  # noqa: F401

import eval_pipeline.api as ep
from benchmarks.features.commands import COUNTING
from benchmarks.features.project import Project
from benchmarks.features.timing import Timings


def time_functions(project: Project, timings: Timings) -> None:
    baseline, candidate = project.a, project.b
    calls: dict[str, Callable[[], object]] = {
        "label": lambda: ep.label("cases", project.reference, {"q1": next(project.labels)}),
        "show, after a fix": lambda: ep.show(candidate),
        "show": lambda: ep.show(candidate),
        "compare, after a fix": lambda: ep.compare(baseline, candidate),
        "compare, again": lambda: ep.compare(baseline, candidate),
        "compare's cases": lambda: ep.compare_cases(baseline, candidate, "q1"),
        "status": ep.status,
        "runs": ep.runs,
        "trend": lambda: ep.trend("bot"),
        "diagnose": lambda: ep.diagnose(candidate, themes=False),
        "suspects": lambda: ep.suspects("cases", limit=20),
        "sql": lambda: ep.sql(COUNTING),
        "set export": lambda: ep.export_set("cases"),
        "export": lambda: ep.export(candidate),
    }
    for feature, call in calls.items():
        timings.call(feature, "API", call)
