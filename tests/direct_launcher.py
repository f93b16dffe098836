"""Calls the steps of Dagster's jobs directly, for tests that are not about Dagster."""

import dataclasses
import uuid

from eval_pipeline.errors import EvalpipeError
from eval_pipeline.launcher import LocalLauncher
from eval_pipeline.operations.gate.early_stopping import run_until_decided
from eval_pipeline.operations.runs.job_steps import open_step
from eval_pipeline.operations.runs.rescoring import materialise_verdicts, rescore_run
from eval_pipeline.store.home import translate_storage_errors
from eval_pipeline.store.runs import attempts


def get_step_workspace(launcher):
    """Return a workspace that discards messages, since a real step sends them to Dagster's log."""
    return dataclasses.replace(launcher.workspace, notify=lambda _: None)


def execute_run_steps(launcher, run):
    workspace = get_step_workspace(launcher)
    token, dagster_run = attempts.read_attempt(workspace.store, run).token, str(uuid.uuid4())

    def open_run_step():
        return open_step(workspace, run, token, dagster_run, last_try=True)

    try:
        with translate_storage_errors():
            with open_run_step() as context:
                run_until_decided(context)
                batches = context.prepare_batches()
            for batch in batches:
                with open_run_step() as context:
                    context.process_batch(batch)
            with open_run_step() as context:
                summary = context.finish_run()
            if not summary.not_run:
                rescore_run(workspace, run)
    except EvalpipeError as error:
        if attempts.get_run_control(workspace.store, run).read_stop() is None:
            launcher.workspace.notify(str(error))


def execute_compare_step(launcher, baseline, candidate):
    try:
        with translate_storage_errors():
            materialise_verdicts(get_step_workspace(launcher), baseline, candidate)
    except EvalpipeError as error:
        launcher.workspace.notify(str(error))


def replace_dagster_jobs(monkeypatch):
    monkeypatch.setattr(LocalLauncher, "_execute_run_job", execute_run_steps)
    monkeypatch.setattr(LocalLauncher, "execute_comparison", execute_compare_step)
