"""A marker in every part of every held-out case reaches no output of any command."""

import csv
import re

import pytest

from eval_pipeline.cli.main_group import evalpipe
from eval_pipeline.store.test_sets.revisions import compute_case_id
from tests.diagnostics.support import URGENT_QUESTION
from tests.mock_server import RawResponse
from tests.project import TEAM_QUESTION, get_team, get_wrong_team

CASE_INDEXES = range(120)
MARKER = re.compile(r"zq(\d+)qz", re.IGNORECASE)
# These show no case of this store, except the app, whose pages have tests of their own.
EXCLUDED_COMMANDS = {"demo", "init", "serve", "worker"}
ECHO_SOURCE = """
def answer(case):
    raise ValueError(str(case))

def score(output, fields):
    raise ValueError(str((output, fields)))
"""


def build_case(index, edited=False):
    marker = f"zq{index}qz"
    return {
        "reference": f"T-{marker}",
        "text": f"ticket {index} {marker}{' edited' * (edited and index % 7 == 0)}",
        "context": f"about {marker}",
        "group": marker,
        "tags": marker,
        "cluster": f"T-{marker}",
        "expected.team": marker
        if index % 9 == 0
        else (get_wrong_team if edited and index % 5 == 0 else get_team)(index),
        "expected.urgent": "yes" if index % 2 else "no",
        "expected.same": f"{marker}{'!' * edited}",
    }


def list_commands(group=evalpipe, path=()):
    for name, command in group.commands.items():
        yield from (
            list_commands(command, (*path, name))
            if hasattr(command, "commands")
            else [" ".join((*path, name))]
        )


@pytest.mark.dagster
def test_no_command_shows_a_held_out_case(project, model):
    held_out, outputs, used_commands = set(), {}, set()

    def reply(call):
        if call.model == "pen":
            outputs[f"the prompt of summary {len(outputs)}"] = str(call.body)
            return "Fine."
        index = int(MARKER.search(call.text)[1])
        if call.model == "locked":
            return RawResponse(401, {"error": {"message": call.text}}) if index in held_out else "ok"
        if index % 11 == (1 if call.model == "judge" else 2):
            return RawResponse(400, {"error": {"message": f"Refused: {call.text}"}})
        if call.model == "judge":
            return {"reasoning": f"Rude about zq{index}qz", "score": index % 2}
        answer = (
            f"zq{index}qz"
            if index % 8 == 0
            else get_wrong_team(index)
            if index % 4 == len(call.model) % 4
            else get_team(index)
        )
        return {"team": answer, "urgent": index % 10 / 10, "note": f"zq{index}qz"}

    def run_cli(line, *arguments, code=(0,)):
        result = project.cli(*line.split(), *arguments, code=None)
        assert result.code in code, f"{line}\n{result.out}\n{result.err}"
        outputs[f"{line} {arguments} {len(outputs)}"] = result.data.decode(errors="replace") + result.err
        used_commands.update(name for name in list_commands() if f"{line} ".startswith(f"{name} "))
        return result

    def run_in_both_formats(*lines, code=(0,)):
        for line in lines:
            run_cli(line, code=code)
            run_cli(line, "--json", code=code)

    model.reply = reply
    server = {"kind": "openai", "base_url": model.url}
    project.write("evalpipe.yaml", {"summary_model": server | {"model": "pen"}})
    keys = {
        "questions": {"team": TEAM_QUESTION, "urgent": URGENT_QUESTION},
        "judge": server | {"model": "judge"},
        "metrics": {"same": {"type": "exact_match"}, "polite": {"type": "judge", "rubric": "Polite?"}},
    }
    run_cli("set import tickets", project.write("first.csv", [build_case(index) for index in CASE_INDEXES]))
    visible_cases = [int(MARKER.search(reference)[1]) for reference in project.list_visible_references()]
    held_out.update(set(CASE_INDEXES) - set(visible_cases))
    assert len(held_out) > 15

    any_exit_code, visible_reference = (0, 3, 4), build_case(visible_cases[-1])["reference"]
    run_cli("plan save", project.plan(model, "good", **keys))
    run_cli("publish support --first")
    run_cli("run support tickets", code=any_exit_code)
    run_cli(
        "gate --set tickets --markdown --junit out.xml",
        project.plan(model, "bad", **keys),
        code=any_exit_code,
    )
    run_cli("resume support@2", code=any_exit_code)
    run_in_both_formats(
        f"label tickets {visible_reference} team=sales", "publish support", "cancel latest", code=(0, 2, 3, 4)
    )
    run_cli(
        "set import tickets --replace",
        project.write("second.csv", [build_case(index, True) for index in CASE_INDEXES[6:]]),
    )
    # The old labels are now stale, and the import says which it kept.
    run_cli("set import tickets first.csv")
    run_in_both_formats(
        *("set list", "set show tickets --limit 500", "set export tickets", "set history tickets"),
        *(f"set diff tickets@{index} tickets --limit 500" for index in (1, 3)),
        *("plan list", "plan show support", "plan diff support@1 support@2", "plan history support"),
        *("runs", "show latest --all-options", "export latest --full", "export latest --misses"),
        *("export latest --evaluation", "compare support@1 support@2", "side-by-side support@1 support@2"),
        *(
            f"compare support@1 support@2 --cases {c} --moved any_change --limit 500"
            for c in ("team", "polite")
        ),
        *("diagnose latest --against support@1", "cutoff latest urgent", "trend support"),
        "diagnose latest --by group --by tag --by label --by text --check same",
        *("suspects tickets", "size tickets", "judge sample latest --size 500", "doctor"),
    )
    run_in_both_formats("status", code=any_exit_code)
    for options in ("", "--against support@1", "--holdout --against support@1"):
        run_cli(f"report latest --summary {options}")
    for view in ("runs", "checks", "results", "answers", "cases"):
        run_cli("sql --json", f"FROM {view}")
    marks = list(csv.DictReader(run_cli("judge sample latest --size 500").out.splitlines(keepends=True)))
    run_cli("judge mark latest", project.write("marks.csv", [row | {"mark": "pass"} for row in marks]))
    run_in_both_formats("judge show latest", f"keep tickets {visible_reference} urgent")
    run_cli("try support", "ticket zq999qz", code=any_exit_code)

    # Naming a held-out case tells nothing of it beyond the reference that was typed.
    held_out_reference = build_case(min(held_out))["reference"]
    for line in (
        f"label tickets {held_out_reference} team=sales",
        f"set history tickets {held_out_reference}",
        f"keep tickets {held_out_reference} team",
    ):
        result = project.cli(*line.split(), code=None)
        outputs[line.replace(held_out_reference, "")] = (result.out + result.err).replace(
            held_out_reference, ""
        )

    # Errors that echo the case: a server's that stops the run, a function's and a metric's.
    project.write("echoing.py", ECHO_SOURCE)
    broken = {"metrics": {"own": {"type": "python", "function": "echoing:score"}}, "questions": {}}
    function = {"name": "support", "target": {"kind": "python", "function": "echoing:answer"}} | broken
    for plan in (
        project.plan(model, "locked"),
        project.plan(model, "own", **broken),
        project.write("f.yaml", function),
    ):
        run_cli(f"run {plan} tickets", code=(3,))
        run_in_both_formats("show latest", "diagnose latest --no-themes")
    run_in_both_formats("status", "runs", code=any_exit_code)

    for path in [*project.home.glob("dagster/**/*"), project.directory / "out.xml"]:
        if path.is_file():
            outputs[str(path)] = path.read_bytes().decode(errors="replace")
    assert any("STEP_SUCCESS" in text for text in outputs.values())
    full_export = project.cli("set", "export", "tickets", "--with-holdout").out
    assert held_out <= set(map(int, MARKER.findall(full_export)))
    for line in ("delete support@1", "set prune tickets", "set delete tickets"):
        run_cli(line, "--yes")

    assert used_commands == set(list_commands()) - EXCLUDED_COMMANDS
    markers_by_source = {source: set(map(int, MARKER.findall(text))) for source, text in outputs.items()}
    assert set(visible_cases) <= set().union(*markers_by_source.values())
    assert {
        source: matched & held_out for source, matched in markers_by_source.items() if matched & held_out
    } == {}
    ids = [f"{compute_case_id(build_case(index)['reference']):016x}" for index in held_out]
    assert [source for source, text in outputs.items() if any(matched in text for matched in ids)] == []
