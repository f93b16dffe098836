"""What Dagster loads, its lineage, and merging it into a team's own definitions."""

import json
import runpy
from pathlib import Path

import dagster as dg
import pytest
from dagster._core.definitions.partitions.context import partition_loading_context

from eval_pipeline.errors import InputError
from eval_pipeline.settings import read_settings, save_confidence_level
from tests.jobs.dagster_view import build_partition_key, get_asset_key
from tests.project import build_tickets

SCHEDULE = {"cron": "0 2 * * *", "plan": "support", "set": "tickets"}


def test_the_definitions_load_and_match_their_snapshot(project, view):
    project.write("evalpipe.yaml", {"schedules": {"every-night": SCHEDULE}})
    defs = view.defs
    dg.Definitions.validate_loadable(defs)
    graph = defs.resolve_asset_graph()
    assert {
        node.key.path[1]: sorted(key.path[1] for key in node.parent_keys) for node in graph.asset_nodes
    } == {
        "revisions": [],
        "answers": ["revisions"],
        "scores": ["answers"],
        "holdout_report": ["answers"],
        "verdicts": ["holdout_report", "scores"],
    }
    checks = [graph.get_check_spec(key) for key in graph.asset_check_keys]
    assert {(check.name, check.blocking) for check in checks} == {("complete", True), ("gate", True)}
    assert [job.name.removeprefix("evalpipe_") for job in defs.jobs] == [
        *("run", "rescore", "compare", "start", "gate", "import")
    ]
    # Users' run configs and Dagster's history name these.
    assert {op.name for job in defs.resolve_all_job_defs() for op in job.graph.iterate_op_defs()} == {
        *("open_batches", "answer_batch", "collect", "score", "evalpipe__revisions", "evalpipe__verdicts"),
        *("queue_run", "gate_version", "import_file"),
    }
    assert {d.name: d.default_status.value for d in (*defs.sensors, *defs.schedules)} == {
        "evalpipe_runs_queued": "RUNNING",
        "evalpipe_labels_changed": "RUNNING",
        "evalpipe_files_changed": "RUNNING",
        "evalpipe_versions_saved": "RUNNING",
        "evalpipe_alerts": "RUNNING",
        "every_night": "RUNNING",
    }
    assert (
        get_asset_key("answers")
        not in defs.resolve_job_def("evalpipe_rescore").asset_layer.executable_asset_keys
    )

    project.write("evalpipe.yaml", {"schedules": {"never": SCHEDULE | {"cron": "0 0 30 2 *"}}})
    with pytest.raises(InputError, match=r"evalpipe\.yaml, in schedules\.never"):
        dg.Definitions.validate_loadable(view.defs)


def test_partition_lineage_is_correct_and_launch_registers_comparisons(live, view):
    first_run = live.json("run", "support", "tickets")
    live.cli("label", "tickets", "T-1", "team=sales")
    second_run = live.json("run", "support", "tickets")
    live.cli("compare", first_run["run"], second_run["run"])
    view.instance.add_dynamic_partitions("evalpipe_runs", ["typed by hand"])
    third_run = live.json("run", "support", "tickets")
    graph = view.defs.resolve_asset_graph()

    def get_parents(name, key):
        partitions = graph.get_parents_partitions(get_asset_key(name), key).parent_partitions
        return {(parent.asset_key.path[1], parent.partition_key) for parent in partitions}

    def get_children(name, key):
        return {child.partition_key for child in graph.get_children_partitions(get_asset_key(name), key)}

    with partition_loading_context(dynamic_partitions_store=view.instance):
        assert get_parents("answers", build_partition_key(first_run)) == {("revisions", "tickets@1")}
        assert get_parents("verdicts", build_partition_key(first_run, second_run)) == {
            (name, build_partition_key(run))
            for name in ("scores", "holdout_report")
            for run in (first_run, second_run)
        }
        assert get_children("revisions", "tickets@2") == {
            build_partition_key(second_run),
            build_partition_key(third_run),
        }
        assert (
            get_children("scores", build_partition_key(first_run)),
            get_children("scores", build_partition_key(third_run)),
        ) == (
            {build_partition_key(first_run, second_run)},
            set(),
        )


def test_the_example_deploys_only_behind_the_gate(live, model, view):
    module = runpy.run_path(Path(__file__).parents[2] / "examples/deploy/definitions.py")
    (defs,) = (value for value in module.values() if isinstance(value, dg.Definitions))
    dg.Definitions.validate_loadable(defs)
    assert defs.resolve_asset_graph().get(get_asset_key("revisions")).parent_keys == {
        dg.AssetKey("labelled_cases")
    }
    live.write("cases.csv", build_tickets(45))
    assert dg.materialize([defs.resolve_assets_def("labelled_cases")], instance=view.instance).success

    def execute_steps(name):
        gate = live.json("gate", live.plan(model, name), "--set", "cases", code=None)
        request = dg.RunRequest(partition_key=build_partition_key(gate["run_a"], gate["run_b"]))
        result = view.execute(defs.resolve_job_def("gate_and_deploy"), request)
        return result.success, [event.step_key for event in result.all_events if event.is_step_start]

    assert execute_steps("bad") == (False, ["evalpipe__verdicts"])
    assert not Path("deployed.json").exists()
    assert execute_steps("next") == (True, ["evalpipe__verdicts", "deploy"])
    assert json.loads(Path("deployed.json").read_text())["version"] == 3


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# Nothing yet.\n",
        "plans:\n  # Ours.\n  support:\n    leaning_edge: 0.9  # Agreed.\n    gate: {margin: 0.02}\n",
        "plans:\n  other: &shared\n    near_edge: no\n  support: *shared\n",
    ],
)
def test_saving_the_confidence_level_preserves_other_settings(tmp_path, text):
    path = tmp_path / "evalpipe.yaml"
    path.write_text(text)
    before = read_settings(path)
    save_confidence_level(path, "support", 0.8)
    after = read_settings(path)
    assert after.get_plan("support") == before.get_plan("support").model_copy(update={"leaning_edge": 0.8})
    assert (after.get_plan("other"), path.read_text().count("#")) == (
        before.get_plan("other"),
        text.count("#"),
    )
