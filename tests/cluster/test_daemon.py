"""Queued runs and Dagster's UI, against a real `dagster dev`."""

from tests.cluster.support import (
    dump_database,
    get_dagster_status,
    get_passwords,
    list_run_workers,
    read_logged_calls,
    write_bot_plan,
    write_settings,
)
from tests.gate.support import wait_for_daemon
from tests.jobs.daemon import DagsterDevServer
from tests.jobs.dagster_view import build_partition_key
from tests.project import build_tickets
from tests.runs.support import find_files_containing


def test_daemon_and_ui_runs_execute_batches_on_workers(isolated_project, exit_stack):
    write_settings(isolated_project, sensors={"interval": 1})
    (worker,) = isolated_project.start(1)
    daemon = DagsterDevServer(isolated_project, instance="dagster/postgres")
    exit_stack.callback(daemon.close)

    def get_run(run):
        return isolated_project.json("show", run["run"], code=None)

    def wait_for_final_status(dagster_run):
        return wait_for_daemon(
            lambda: {get_dagster_status(dagster_run)} & {"SUCCESS", "FAILURE", "CANCELED"}
        ).pop()

    isolated_project.get_control_path("hold").touch()
    cases = isolated_project.write("tickets.csv", build_tickets(45))
    run = isolated_project.json(
        "run", write_bot_plan(isolated_project), cases, "--queue", "--batch-size", 15, "--concurrency", 1
    )
    wait_for_daemon(lambda: len(read_logged_calls(isolated_project)) == 4)
    daemon.wait_until_up()
    daemon.terminate(first := get_run(run)["dagster_run"])
    wait_for_daemon((isolated_project.home / "runs" / run["run"] / "stop.json").exists)
    isolated_project.get_control_path("hold").unlink()
    assert (wait_for_final_status(first), get_run(run)["status"]) == ("CANCELED", "cancelled")

    isolated_project.get_control_path("hold").touch()
    call_count = len(read_logged_calls(isolated_project))
    second = daemon.reexecute(first, "FROM_FAILURE")
    wait_for_daemon(lambda: len(read_logged_calls(isolated_project)) == call_count + 4)
    cancel = isolated_project.spawn("cancel", run["run"])
    wait_for_daemon((isolated_project.home / "runs" / run["run"] / "stop.json").exists)
    isolated_project.get_control_path("hold").unlink()
    assert (cancel.wait(120), wait_for_final_status(second)) == (0, "FAILURE")

    third = daemon.materialise(build_partition_key(run), "answers", "scores")
    assert (wait_for_final_status(third), get_run(run)["status"]) == ("SUCCESS", "completed")
    assert all(map(list_run_workers, (first, second, third)))
    assert {call.worker for call in read_logged_calls(isolated_project)} == {worker.pid}
    assert len({call.ticket for call in read_logged_calls(isolated_project)}) == 45
    daemon.close()

    for password in get_passwords():
        assert password not in dump_database()
        assert find_files_containing(isolated_project.directory, password) == []


def test_delete_removes_records_from_postgres_and_the_earlier_instance(isolated_project):
    isolated_project.write("evalpipe.yaml", {})
    earlier = isolated_project.json(
        "run", write_bot_plan(isolated_project), isolated_project.write("tickets.csv", build_tickets(5))
    )
    write_settings(isolated_project)
    isolated_project.start(1)
    deleted_run, kept = (isolated_project.json("run", "bot", "tickets") for _ in range(2))
    isolated_project.cli("compare", deleted_run["run"], kept["run"])
    assert all(run["run"] in dump_database() for run in (earlier, deleted_run, kept))

    for run in (earlier, deleted_run):
        isolated_project.cli("delete", run["run"], "--yes")
        assert run["run"] not in dump_database()
        assert not list(isolated_project.home.rglob(f"{run['dagster_run']}*"))
    assert get_dagster_status(kept["dagster_run"]) == "SUCCESS"
    isolated_project.cli("set", "delete", "tickets", "--yes")
    assert "tickets" not in dump_database()
