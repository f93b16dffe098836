"""Sensor ticks, and the jobs that a label fix leads to, in a process that has loaded the definitions."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import eval_pipeline.api as ep
from benchmarks.features.project import Project
from benchmarks.features.timing import Timings
from eval_pipeline.definitions import defs
from eval_pipeline.operations.monitoring.stale_results import find_stale_partitions
from eval_pipeline.operations.runs.rescoring import materialise_verdicts, rescore_run
from eval_pipeline.operations.workspace import open_workspace
from tests.jobs.dagster_view import DagsterView

_LABELS = "evalpipe_labels_changed"
# With these, no sensor can skip its work for lack of settings.
_SETTINGS = """
sensors: {quiet: 0}
plans: {bot: {test_on_save: [cases]}}
watch: {watched: {file: absent.csv}}
webhook: {url_env: BENCHMARK_WEBHOOK}
"""


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response_only(204)
        self.end_headers()


@contextmanager
def _declaring_everything() -> Iterator[None]:
    Path("sensors.yaml").write_text(_SETTINGS)
    with HTTPServer(("127.0.0.1", 0), _Webhook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        with patch.dict(os.environ, EVALPIPE_SETTINGS="sensors.yaml", BENCHMARK_WEBHOOK=url):
            yield
        server.shutdown()


class _View(DagsterView):
    defs = defs


def _refresh_the_rest() -> None:
    """Refresh the remaining stale partitions directly, instead of running hundreds of jobs."""
    with open_workspace(print) as workspace:
        stale = find_stale_partitions(workspace)
        for run, _ in stale.runs:
            rescore_run(workspace, run)
        for baseline, candidate, _ in stale.pairs:
            materialise_verdicts(workspace, baseline, candidate)


def time_ticks(project: Project, timings: Timings) -> None:
    view, requests = _View(SimpleNamespace(home=Path(".evalpipe").absolute())), []

    def evaluate_sensor(name: str) -> None:
        requests[:] = view.tick(name)

    jobs = {"evalpipe_rescore": "re-score job", "evalpipe_compare": "compare job"}
    with _declaring_everything(), view.instance, warnings.catch_warnings(action="ignore"):
        ep.compare(project.a, project.b)
        # Earlier fixes may be unscored, and this one could merely undo them.
        for _ in ("runs", "pairs"):
            _refresh_the_rest()
        ep.label("cases", project.reference, {"q1": next(project.labels)})
        defs.get_repository_def().load_all_definitions()
        timings.call("labels sensor, after a fix", "Dagster", partial(evaluate_sensor, _LABELS))
        while requests:
            job, request = requests[0]
            timings.call(jobs.pop(job.name), "Dagster", partial(view.execute, job, request))
            _refresh_the_rest()
            evaluate_sensor(_LABELS)
        for sensor in defs.sensors or ():
            # A tick shows Dagster at most 100 new revisions, and is idle only after the last.
            for _ in range(2 + project.shape.fixes // 100):
                evaluate_sensor(sensor.name)
            timings.call(f"idle tick of {sensor.name}", "Dagster", partial(evaluate_sensor, sensor.name))
