"""The jobs that materialise one partition of a run or a comparison."""

from typing import Any

import dagster as dg

from eval_pipeline.assets.answers import ANSWERS, answers
from eval_pipeline.assets.revisions import revisions
from eval_pipeline.assets.scores import HOLDOUT_REPORT, SCORES, score
from eval_pipeline.assets.verdicts import VERDICTS, verdicts
from eval_pipeline.jobs.executor import executor
from eval_pipeline.resources.dagster_internals import DEFINITIONS_MODULE
from eval_pipeline.resources.workspace import SINGLE_PROCESS_TAGS

ASSETS = [revisions, answers, score, verdicts]

IN_PROCESS_CONFIG: dict[str, Any] = {"execution": {"config": {"in_process": {}}}}
# A step that is forked from a server that has imported everything starts ten times sooner.
_FORKSERVER_CONFIG = {
    "max_concurrent": 2,
    "start_method": {"forkserver": {"preload_modules": [DEFINITIONS_MODULE]}},
}

run_job = dg.define_asset_job(
    "evalpipe_run",
    [ANSWERS, SCORES, HOLDOUT_REPORT],
    config={"execution": {"config": {"multiprocess": _FORKSERVER_CONFIG}}},
    executor_def=executor,
    description="Asks a run's remaining cases, batch by batch, and scores them.",
)
rescore_job = dg.define_asset_job(
    "evalpipe_rescore",
    [SCORES, HOLDOUT_REPORT],
    config=IN_PROCESS_CONFIG,
    tags=SINGLE_PROCESS_TAGS,
    description="Scores a run's stored answers with the newest labels. It cannot call the target.",
)
compare_job = dg.define_asset_job(
    "evalpipe_compare",
    [VERDICTS],
    config=IN_PROCESS_CONFIG,
    tags=SINGLE_PROCESS_TAGS,
    description="Compares two runs. It fails when the gate does not pass.",
)
