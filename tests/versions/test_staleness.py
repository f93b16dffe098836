"""A stored run is evidence only while everything that it depended on is unchanged."""

import importlib
import sqlite3
import sys
import venv
from contextlib import closing

import pytest

import eval_pipeline
from tests.project import build_tickets
from tests.versions.support import (
    PLAN,
    assert_blocks,
    build_cases,
    get_rates,
    run_gate,
    write_application,
    write_files,
)

HELPER_APPLICATION = {
    "bot.py": "import helper\ndef answer(case): return helper.REPLY",
    "helper.py": "REPLY = 'STATE'\n",
}


# As pydantic-settings does, this looks its fields up in a copy of the environment.
SETTINGS_CLASSES = """import os, shutil
shutil.which("git")
class BaseSettings:
    def __init__(self):
        vars(self).update({name.lower(): value for name, value in os.environ.items()})
class Shared(BaseSettings): ...
class Config(Shared):
    app_reply: str = "good"
"""


def pass_a_gate(project, files):
    """Make version 1 live, and pass the gate with version 2, which differs by a comment."""
    write_application(project, files)
    project.cli("run", "plan.yaml", "cases.csv")
    project.cli("publish", "plan.yaml", "--first")
    with (project.directory / "bot.py").open("a") as source:
        source.write("\n# A harmless edit.\n")
    return run_gate(project, code=0)


def assert_no_longer_passes(project):
    assert project.json("publish", "plan.yaml", code=3)["published"] is False
    assert project.json("run", "plan.yaml", "cases.csv", "--reuse")["checks"]["correct"]["rate"] == 0
    assert_blocks(run_gate(project))
    project.cli("publish", "plan.yaml", code=4)


def test_a_helper_that_breaks_after_a_pass(project):
    pass_a_gate(project, HELPER_APPLICATION)
    project.write("helper.py", "REPLY = 'bad'\n")
    assert_no_longer_passes(project)


def test_the_baseline_runs_its_own_helper_on_new_cases(project):
    pass_a_gate(project, HELPER_APPLICATION)
    project.write("helper.py", "REPLY = 'bad'\n")
    project.write("plan.yaml", PLAN | {"description": "Edited"})
    project.write("cases.csv", build_cases(25))
    comparison = run_gate(project)
    assert_blocks(comparison)
    assert comparison["checks"]["correct"]["pairs"] == 25
    project.cli("publish", "plan.yaml", code=4)


@pytest.mark.parametrize(
    "expression",
    [
        "os.environ.get('APP_REPLY', 'good')",
        "os.path.expandvars('$APP_REPLY').replace('$APP_REPLY', 'good')",
        "{k[4:]: v for k, v in os.environ.items() if k.startswith('APP_')}.get('REPLY', 'good')",
        "Config().app_reply",
    ],
)
def test_a_variable_that_changes_after_a_pass(project, monkeypatch, expression):
    passed = pass_a_gate(project, {"bot.py": f"{SETTINGS_CLASSES}\ndef answer(case): return {expression}"})
    monkeypatch.setenv("UNRELATED_SETTING", "1")
    monkeypatch.setenv("PATH", "/absent", prepend=":")
    assert run_gate(project, code=0)["b"] == passed["b"]
    monkeypatch.setenv("APP_REPLY", "bad")
    assert_no_longer_passes(project)


def test_the_live_version_is_not_run_again_with_a_changed_variable(project, monkeypatch):
    pass_a_gate(project, {"bot.py": "import os\ndef answer(case): return os.getenv('APP_REPLY', 'good')"})
    monkeypatch.setenv("APP_REPLY", "bad")
    project.write("cases.csv", build_cases(25))
    project.cli("run", "app@live", "cases.csv")
    assert_blocks(run_gate(project, "--fresh"))
    other_set = project.write("other.csv", build_cases())
    assert "APP_REPLY" in project.json("gate", "plan.yaml", "--set", other_set, code=3)["headline"]

    # A drift check that passes accepts the new value.
    monkeypatch.setenv("APP_REPLY", "good")
    project.cli("gate", "app@live", "--set", "cases")
    assert get_rates(project.json("gate", "plan.yaml", "--set", other_set)) == (1, 1)


def test_a_rotated_key_or_a_copied_environment_makes_no_run_stale(project, monkeypatch):
    monkeypatch.setenv("APP_API_KEY", "first-key-1")
    monkeypatch.setenv("DATABASE_URL", "postgres://app:first@db/app")
    source = """
        import os
        def answer(case):
            return os.environ["APP_API_KEY"] and os.environ["DATABASE_URL"] and dict(os.environ) and "good"
    """
    passed = pass_a_gate(project, {"bot.py": source})
    monkeypatch.setenv("APP_API_KEY", "second-key-2")
    monkeypatch.setenv("DATABASE_URL", "postgres://app:second@db/app")
    monkeypatch.setenv("COLUMNS", "150")
    assert run_gate(project, code=0)["b"] == passed["b"]


def test_a_variable_in_a_url_that_changes_after_a_pass(project, model, monkeypatch):
    target = {"base_url": model.url + "?deployment=${DEPLOYMENT}", "headers": {"Authorization": "${AUTH}"}}
    monkeypatch.setenv("DEPLOYMENT", "deployment-one")
    monkeypatch.setenv("AUTH", "first-key-1")
    old, new = project.plan(model, file="old.yaml"), project.plan(model, file="new.yaml", target=target)
    arguments = ("gate", new, "--against", old, "--set", project.write("tickets.csv", build_tickets(24)))
    first = project.json(*arguments)
    monkeypatch.setenv("AUTH", "second-key-2")
    assert project.json(*arguments)["b"] == first["b"]
    monkeypatch.setenv("DEPLOYMENT", "deployment-two")
    second = project.json(*arguments, "--reuse")
    assert second["b"] != first["b"]
    assert second["run_b"]["reused"] == 0


def test_a_distribution_that_is_upgraded_after_a_pass(project):
    venv.create(project.directory / ".venv", symlinks=True)
    (site_directory,) = project.directory.glob(".venv/lib/*/site-packages")

    def install(version, state):
        files = {"library.py": "REPLY = 'STATE'", f"library-{version}.dist-info/RECORD": "library.py,,\n"}
        write_files(project, files, state, site_directory)

    install("1.0", "good")
    source = "import library\ndef answer(case): return library.REPLY"
    pass_a_gate(project, {"bot.py": source, "plan.yaml": PLAN | {"python": ".venv/bin/python"}})
    (site_directory / "library-1.0.dist-info").rename(site_directory / "library-2.0.dist-info")
    install("2.0", "bad")
    assert "library was 1.0, and is now 2.0" in project.cli("publish", "plan.yaml", code=3).out
    assert_blocks(run_gate(project))


def test_a_file_outside_the_project_that_changes_after_a_pass(project, tmp_path_factory):
    path = tmp_path_factory.mktemp("outside") / "prompt.txt"
    path.write_text("good")
    pass_a_gate(project, {"bot.py": f"def answer(case): return open({str(path)!r}).read()"})
    path.write_text("bad")
    assert_no_longer_passes(project)


@pytest.mark.parametrize(
    "expression",
    [
        "'bad' if len(os.listdir(DIRECTORY)) > 1 else 'good'",
        "sqlite3.connect(DIRECTORY + '/kb.db').execute('SELECT reply FROM kb').fetchone()[0]",
    ],
)
def test_a_directory_or_database_outside_the_project_that_changes_after_a_pass(project, expression):
    path = project.get_control_path("kb.db")
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.execute("CREATE TABLE kb AS SELECT 'good' AS reply")
        source = (
            f"import os, sqlite3\nDIRECTORY = {str(path.parent)!r}\ndef answer(case): return {expression}"
        )
        pass_a_gate(project, {"bot.py": source})
        connection.execute("UPDATE kb SET reply = 'bad'")
    path.with_name("new.md").touch()
    assert_no_longer_passes(project)


def test_a_run_is_not_resumed_with_a_changed_variable(project, monkeypatch):
    source = "import os\ndef answer(case): return os.getenv('APP_REPLY', 'good') * (case['text'] != 'case 3')"
    write_application(project, {"bot.py": source})
    project.cli("run", "plan.yaml", "cases.csv")
    monkeypatch.setenv("APP_REPLY", "bad")
    assert "APP_REPLY has changed" in project.cli("resume", code=3).err


def test_modules_that_a_notebook_imported_are_not_used(project, monkeypatch):
    write_application(project, HELPER_APPLICATION | {"plan.yaml": PLAN | {"files": ["helper.py"]}})
    monkeypatch.syspath_prepend(project.directory)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    try:
        importlib.import_module("bot")
        assert eval_pipeline.run("plan.yaml", "cases.csv").pass_rate == 1
        project.write("helper.py", "REPLY = 'evil'\n")
        assert eval_pipeline.run("plan.yaml", "cases.csv").pass_rate == 0
    finally:
        del sys.modules["bot"], sys.modules["helper"]


def test_a_run_that_failed_a_drift_check_is_never_the_baseline(project, tmp_path_factory):
    # Stands for a service, whose state is no dependency that can be recorded.
    outage = tmp_path_factory.mktemp("service") / "outage"
    source = f"import os\ndef answer(case): return 'bad' if os.path.exists({str(outage)!r}) else 'good'"
    write_application(project, {"bot.py": source})
    first = project.json("run", "plan.yaml", "cases.csv")
    project.cli("publish", "plan.yaml", "--first")
    outage.touch()
    assert run_gate(project)["drift"] is True
    project.write("bot.py", f"{source}\n# An edit.\n")
    comparison = run_gate(project)
    assert_blocks(comparison)
    assert comparison["a"] == first["run"]
    project.cli("publish", "plan.yaml", code=4)


def test_evidence_of_harm_survives_an_edited_description(project, tmp_path_factory):
    outage = tmp_path_factory.mktemp("service") / "outage"
    write_application(project, {"bot.py": "def answer(case): return 'good'"})
    project.cli("publish", "plan.yaml", "--first")
    project.write(
        "bot.py", f"import os\ndef answer(case): return 'bad' if os.path.exists({str(outage)!r}) else 'good'"
    )
    outage.touch()
    assert_blocks(run_gate(project))
    outage.unlink()
    project.write("plan.yaml", PLAN | {"description": "Edited"})
    run_gate(project, code=None)
    assert project.json("publish", "plan.yaml", code=4)["gate"] == "review"


def test_a_metric_whose_data_changes_scores_both_runs(project):
    files = {
        "plan.yaml": PLAN | {"metrics": {"correct": {"type": "python", "function": "checks:check"}}},
        "bot.py": "def answer(case): return open('prompt.txt').read()",
        "checks.py": "def check(output): return output in open(''.join(reversed('txt.detpecca'))).read()",
        "prompt.txt": "STATE",
        "accepted.txt": "STATE",
    }
    write_application(project, files, "good", "base")
    write_application(project, files, "bad")
    comparison = run_gate(project, "--against", "base/plan.yaml")
    assert comparison["checks"]["correct"]["redefined"] is True
    assert get_rates(comparison) == (0, 1)

    project.write("accepted.txt", "good")
    comparison = run_gate(project, "--against", "base/plan.yaml")
    assert comparison["checks"]["correct"]["redefined"] is False
    assert_blocks(comparison)


def test_a_changed_simulated_user_is_at_best_review(project):
    files = {
        "plan.yaml": PLAN
        | {
            "mode": "multi_turn",
            "max_turns": 1,
            "simulated_user": {"kind": "python", "function": "user:speak"},
        },
        "cases.csv": [case | {"goal": "Ask"} for case in build_cases()],
        "bot.py": "def answer(case): return 'good'",
        "user.py": "def speak(case): return open('phrase.txt').read()",
        "phrase.txt": "STATE",
    }
    write_application(project, files)
    project.cli("publish", "plan.yaml", "--first")
    project.write("bot.py", "def answer(case): return 'good'  # Edited.")
    run_gate(project, code=0)
    project.write("phrase.txt", "easier")
    comparison = run_gate(project)
    assert comparison["gate"] == "review"
    assert "simulated user changed" in comparison["objections"][0]["text"]
