"""`delete`, `set prune` and `set delete`."""

import errno
import io
from pathlib import Path

from tests.jobs.dagster_view import build_partition_key, get_asset_key
from tests.project import build_tickets


def find_references(project, text):
    """Return files whose path or bytes contain `text`, including SQLite's free pages and write-ahead logs."""
    # An endpoint's queue contains only names, and is cleaned up by the next run.
    paths = [path for path in project.home.rglob("*") if path.is_file() and path.parent.name != "line"]
    return {
        str(path.relative_to(project.home))
        for path in paths
        if text in str(path) or text.encode() in path.read_bytes()
    }


def test_run_deletion_requires_confirmation_and_removes_all_references(live, model, view, monkeypatch):
    gate = live.json("gate", live.plan(model, "bad"), "--set", "tickets", code=4)
    kept, run = gate["run_a"], gate["b"]
    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    assert f"This deletes 1 run ({run}) and 1 comparison" in live.cli("delete", run, code=2).err
    assert {"dagster/history/runs.db", "dagster/history/runs/index.db"} <= find_references(live, run)

    live.cli("delete", run)
    assert find_references(live, run) == set()
    assert view.gate_checks() == []
    assert view.instance.get_dynamic_partitions("evalpipe_runs") == [build_partition_key(kept)]
    newest = view.instance.get_latest_materialization_event(get_asset_key("scores"))
    assert newest.asset_materialization.partition == build_partition_key(kept)
    assert live.json("show", kept["run"])["checks"] == kept["checks"]


def test_set_prune_and_delete_remove_revisions_and_runs(live, view):
    old = live.json("run", "support", "tickets")
    live.cli("set", "import", "tickets", live.write("new.csv", build_tickets(5, start=100)), "--replace")
    live.cli("label", "tickets", "T-100", "team=sales")
    new = live.json("run", "support", "tickets")
    assert "Name the set alone" in live.cli("set", "delete", "tickets@1", "--yes", code=2).err

    pruned = live.json("set", "prune", "tickets", "--yes")
    assert (pruned["revisions"], pruned["runs"]) == ([1, 2], [old["run"]])
    assert find_references(live, old["run"]) == find_references(live, "tickets@1") == set()
    assert live.json("show", new["run"])["checks"] == new["checks"]
    assert len(live.json("set", "export", "tickets")) == 5
    assert "nothing to delete" in live.cli("set", "prune", "tickets").out

    queued = live.json("run", "support", "tickets", "--queue")["run"]
    for command in (("delete", queued), ("set", "delete", "tickets")):
        assert f"evalpipe cancel {queued}" in live.cli(*command, "--yes", code=2).err
    live.cli("cancel", queued)
    live.cli("set", "delete", "tickets", "--yes")
    assert find_references(live, "tickets@") == find_references(live, new["run"]) == set()
    assert (live.json("runs"), live.json("set", "list"), live.json("status")["attention"]) == ([], [], [])

    assert live.json("set", "import", "tickets", "new.csv")["revision"] == 1
    view.tick("evalpipe_labels_changed")
    assert [revision["cases"] for revision in view.materialised("revisions", "tickets@1")] == [5]


def test_an_interrupted_prune_is_finished_once_confirmed_again(project, monkeypatch):
    for start in (0, 100):
        project.cli(
            "set", "import", "tickets", project.write("cases.csv", build_tickets(5, start)), "--replace"
        )
    directory, unlink = project.home / "sets" / "tickets" / "files", Path.unlink

    def failing_unlink(path, missing_ok=False):
        if path.parent == directory:
            raise OSError(errno.EIO, "Input/output error")
        unlink(path, missing_ok)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", failing_unlink)
        project.cli("set", "prune", "tickets", "--yes", code=3)
    project.cli("doctor")
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    project.cli("set", "prune", "tickets", code=2)
    assert len(list(directory.glob("cases.*"))) == 2

    assert project.json("set", "prune", "tickets", "--yes")["revisions"] == [1]
    assert len(list(directory.glob("cases.*"))) == 1
    assert len(project.json("set", "export", "tickets")) == 5
    assert "nothing to delete" in project.cli("set", "prune", "tickets").out
