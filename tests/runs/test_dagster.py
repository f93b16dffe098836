"""A run is a Dagster run, which can be finished from there."""

import subprocess
import sys

import dagster as dg
import pytest

from eval_pipeline.definitions import defs
from tests.project import build_tickets
from tests.runs.support import (
    CRASHING_TARGET,
    build_error_response,
    correct_reply,
    count_ticket_calls,
    write_greeting_plan,
)

pytestmark = pytest.mark.dagster


def open_instance(project):
    return dg.DagsterInstance.from_config(str(project.home / "dagster"))


def list_batch_steps(instance, dagster_run):
    return [step for step in instance.get_run_step_stats(dagster_run) if "answer_batch" in step.step_key]


def test_batches_are_steps_and_materialising_again_resumes(project, model):
    model.reply = lambda call: correct_reply(call) if len(model.calls) <= 25 else build_error_response(401)
    cases = project.write("tickets.csv", build_tickets(40))
    stopped = project.json("run", project.plan(model), cases, "--batch-size", 10, "--concurrency", 1, code=3)
    model.reply = correct_reply
    del model.calls[25:]
    with open_instance(project) as instance:
        first = instance.get_run_by_id(stopped["dagster_run"])
        steps = list_batch_steps(instance, first.run_id)
        assert (first.is_failure, len(steps), max(step.attempts for step in steps)) == (True, 4, 1)
        second_result = defs.resolve_job_def(first.job_name).execute_in_process(
            instance=instance, partition_key=first.tags["dagster/partition"]
        )
        assert second_result.success and len(list_batch_steps(instance, second_result.run_id)) < 4
    finished = project.json("show", "latest")
    assert (finished["status"], finished["dagster_run"]) == ("completed", second_result.run_id)
    assert count_ticket_calls(model) == dict.fromkeys(range(40), 1)


def test_a_killed_step_is_retried_and_repeats_only_its_call_in_flight(project, monkeypatch):
    plan = write_greeting_plan(project, CRASHING_TARGET)
    # The command's own process dies first, and the step's process does in the resume.
    project.spawn("run", plan, project.write("tickets.csv", build_tickets(12)), "--concurrency", 1).wait()
    calls = project.directory / "calls"
    calls.write_text("")
    with open_instance(project) as instance:
        (killed_run,) = instance.get_runs()
        monkeypatch.setenv("DAGSTER_HOME", str(project.home / "dagster"))
        tags = f'{{"dagster/partition": "{killed_run.tags["dagster/partition"]}"}}'
        command = [
            "job",
            "execute",
            "-m",
            "eval_pipeline.definitions",
            "-j",
            killed_run.job_name,
            "--tags",
            tags,
        ]
        result = subprocess.run([sys.executable, "-m", "dagster", *command], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        finished = project.json("show", "latest")
        assert [step.attempts for step in list_batch_steps(instance, finished["dagster_run"])] == [2]
    assert (finished["status"], finished["answered"]) == ("completed", 12)
    assert len(calls.read_text().splitlines()) == 7 + 1
