"""However an application loads its code and data, the baseline and the candidate each run their own."""

import json
import sqlite3
import sys
import venv
from contextlib import closing

import duckdb
import pytest

from tests.versions.support import (
    PLAN,
    assert_blocks,
    commit_all,
    run_gate,
    write_application,
    write_files,
)


def write_sqlite(path, state):
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.execute("CREATE TABLE replies AS SELECT ? AS reply", [state])


def write_parquet(path, state):
    duckdb.sql("SELECT $state AS reply", params={"state": state}).write_parquet(str(path))


def write_link(path, state):
    path.unlink(missing_ok=True)
    path.symlink_to(state)


def write_if_bad(path, state):
    if state == "bad":
        path.write_text("REPLY = 'bad'\n")


HELPER = "REPLY = 'STATE'\n"
# No static analysis can tell this name.
HIDDEN_NAME = "''.join(reversed('txt.tpmorp'))"
APPLICATIONS = {
    "helper": {"bot.py": "import helper\ndef answer(case): return helper.REPLY", "helper.py": HELPER},
    "lazy import": {
        "bot.py": "def answer(case):\n    import helper\n    return helper.REPLY",
        "helper.py": HELPER,
    },
    "own sys.path": {
        "bot.py": """
            import os, sys
            sys.path.insert(0, os.path.join(os.path.dirname(__file__), "src"))
            import helper
            def answer(case): return helper.REPLY
        """,
        "src/helper.py": HELPER,
    },
    "relative open": {"bot.py": "def answer(case): return open('prompt.txt').read()", "prompt.txt": "STATE"},
    "package data": {
        "bot.py": "from app import answer",
        "app/__init__.py": "from .core import answer",
        "app/core.py": """
            from importlib.resources import files
            def answer(case): return files("app").joinpath("prompt.txt").read_text()
        """,
        "app/prompt.txt": "STATE",
    },
    "config names the template": {
        "bot.py": """
            import jinja2, yaml
            config = yaml.safe_load(open("config.yaml"))
            templates = jinja2.Environment(loader=jinja2.FileSystemLoader(config["directory"]))
            def answer(case): return templates.get_template(config["template"]).render()
        """,
        "config.yaml": "directory: templates\ntemplate: outer.j2\n",
        "templates/outer.j2": "{% include 'inner.j2' %}",
        "templates/inner.j2": "STATE",
    },
    "sqlite": {
        "bot.py": """
            import sqlite3
            def answer(case): return sqlite3.connect("kb.db").execute("SELECT * FROM replies").fetchone()[0]
        """,
        "kb.db": write_sqlite,
    },
    "native reader": {
        "bot.py": """
            import duckdb
            def answer(case):
                name = "rep" + case["text"][:0] + "lies"
                return duckdb.connect().read_parquet(f"tables/{name}.parquet").fetchall()[0][0]
        """,
        "tables/replies.parquet": write_parquet,
    },
    "dataset directory": {
        "bot.py": """
            import duckdb, pathlib
            def answer(case):
                return duckdb.connect().read_parquet(str(pathlib.Path("tables"))).fetchall()[0][0]
        """,
        "tables/part.parquet": write_parquet,
    },
    "file in a query": {
        "bot.py": """
            import duckdb
            def answer(case):
                return duckdb.connect().sql("SELECT reply FROM 'data/faq.csv'").fetchall()[0][0]
        """,
        "data/faq.csv": "number,reply\n1,STATE\n",
    },
    "optional directory": {
        "bot.py": "import os\ndef answer(case): return 'bad' if os.path.isdir('overrides') else 'good'",
        "overrides": lambda path, state: path.mkdir() if state == "bad" else None,
    },
    "retargeted link": {
        "bot.py": "import os\ndef answer(_): return open(os.path.realpath('link') + chr(47) + 'en').read()",
        "good/en": "good",
        "bad/en": "bad",
        "link": write_link,
    },
    "added document": {
        "bot.py": """
            from pathlib import Path
            def answer(case):
                return "bad" if len(list(Path(__file__).parent.glob("docs/*.md"))) > 1 else "good"
        """,
        "docs/first.md": "text",
        "docs/second.md": write_if_bad,
    },
    "optional module": {
        "bot.py": """
            import importlib
            try:
                REPLY = importlib.import_module("".join(reversed("lacol"))).REPLY
            except ImportError:
                REPLY = "good"
            def answer(case): return REPLY
        """,
        "local.py": write_if_bad,
    },
    "flag file": {
        "bot.py": f"import os\ndef answer(case): return 'bad' if os.path.exists({HIDDEN_NAME}) else 'good'",
        "prompt.txt": write_if_bad,
    },
}
# Only a worker sees these, so a version that has never run has no copy of them outside git.
OBSERVED_APPLICATIONS = {
    "computed name": {
        "bot.py": f"def answer(case): return open({HIDDEN_NAME}).read()",
        "prompt.txt": "STATE",
    },
    "plugin registry": {
        "bot.py": """
            import importlib, pkgutil, plugins
            def answer(case):
                (found,) = pkgutil.iter_modules(plugins.__path__)
                return importlib.import_module(plugins.__name__ + chr(46) + found.name).REPLY
        """,
        "plugins/__init__.py": "",
        "plugins/first.py": HELPER,
    },
    "spawned pool": {
        "bot.py": f"""
            from concurrent.futures import ProcessPoolExecutor
            pool = ProcessPoolExecutor(1)
            def read(): return open({HIDDEN_NAME}).read()
            def answer(case): return pool.submit(read).result()
        """,
        "prompt.txt": "STATE",
    },
    "child with its own path": {
        "bot.py": """
            import subprocess, sys
            COMMAND = [sys.executable, "-m", "engine"]
            REPLY = subprocess.check_output(COMMAND, env={"PYTHONPATH": "lib"}, text=True).strip()
            def answer(case): return REPLY
        """,
        "lib/engine.py": "print('STATE')",
    },
    "shell command": {
        "bot.py": f"""
            import subprocess
            def answer(case): return subprocess.check_output(["cat", {HIDDEN_NAME}], text=True)
        """,
        "prompt.txt": "STATE",
    },
}
EVERY_APPLICATION = APPLICATIONS | OBSERVED_APPLICATIONS


@pytest.mark.parametrize("name", EVERY_APPLICATION)
def test_a_second_checkout_runs_its_own_files(project, name):
    write_application(project, EVERY_APPLICATION[name], "good", "base")
    write_application(project, EVERY_APPLICATION[name], "bad")
    assert_blocks(run_gate(project, "--against", "base/plan.yaml"))


@pytest.mark.parametrize("name", APPLICATIONS)
def test_a_live_version_that_never_ran_keeps_its_files(project, name):
    write_application(project, APPLICATIONS[name])
    project.cli("publish", "plan.yaml", "--first")
    write_files(project, APPLICATIONS[name], "bad")
    assert_blocks(run_gate(project))


@pytest.mark.parametrize("name", OBSERVED_APPLICATIONS)
def test_a_run_captures_what_static_analysis_misses(project, name):
    write_application(project, OBSERVED_APPLICATIONS[name])
    project.cli("run", "plan.yaml", "cases.csv")
    project.cli("publish", "plan.yaml", "--first")
    write_files(project, OBSERVED_APPLICATIONS[name], "bad")
    assert_blocks(run_gate(project, "--fresh"))


@pytest.mark.parametrize("name", ["helper", "added document", "computed name", "plugin registry"])
def test_a_ref_runs_its_own_files(project, name):
    write_application(project, EVERY_APPLICATION[name])
    commit_all(project)
    write_files(project, EVERY_APPLICATION[name], "bad")
    assert_blocks(run_gate(project, "--against-ref", "HEAD"))


@pytest.mark.parametrize("baseline", [["--against-ref", "HEAD"], ["--against", "base/plan.yaml"]])
def test_a_baseline_has_its_own_copy_of_a_file_that_nothing_can_see(project, baseline):
    source = f"""
        import duckdb
        def answer(case):
            return duckdb.connect().execute("FROM read_text(?)", [{HIDDEN_NAME}]).fetchall()[0][1]
    """
    files = {"bot.py": source, "prompt.txt": "STATE", ".gitignore": "base"}
    write_application(project, files, "good", "base")
    write_application(project, files)
    commit_all(project)
    write_files(project, files, "bad")
    assert_blocks(run_gate(project, *baseline))


def test_paths_and_modules_above_the_plans_directory(project):
    files = {
        "evals/plan.yaml": PLAN,
        "evals/bot.py": """
            import pathlib, sys
            sys.path.insert(0, str(pathlib.Path(__file__).parents[1]))
            import helper
            def answer(case): return open("prompts/prefix.txt").read() + helper.REPLY
        """,
        "prompts/prefix.txt": "",
        "helper.py": HELPER,
    }
    write_application(project, files)
    project.cli("publish", "evals/plan.yaml", "--first")
    write_files(project, files, "bad")
    assert_blocks(project.json("gate", "evals/plan.yaml", "--set", "cases.csv", code=4))


def test_a_module_outside_the_project_never_changes_under_the_baseline(project, monkeypatch):
    helper = project.get_control_path("helper.py")
    helper.write_text("REPLY = 'good'")
    monkeypatch.syspath_prepend(helper.parent)
    write_application(project, {"bot.py": APPLICATIONS["helper"]["bot.py"]})
    project.cli("publish", "plan.yaml", "--first")
    helper.write_text("REPLY = 'bad'")
    assert "helper.py" in run_gate(project, code=3)["headline"]


def test_an_installed_copy_of_the_projects_package_gives_no_evidence(project):
    venv.create(project.directory / ".venv", symlinks=True)
    (site_directory,) = project.directory.glob(".venv/lib/*/site-packages")
    origin = json.dumps({"url": (project.directory / "library").as_uri(), "dir_info": {}})
    installed = {
        "helper.py": HELPER,
        "helper-1.dist-info/RECORD": "helper.py,,",
        "helper-1.dist-info/direct_url.json": origin,
    }
    files = {
        "plan.yaml": PLAN | {"python": ".venv/bin/python"},
        "bot.py": APPLICATIONS["helper"]["bot.py"],
        "library/mapped/helper.py": HELPER,
        ".gitignore": ".venv",
    }
    write_application(project, files)
    commit_all(project)
    write_files(project, files, "bad")
    write_files(project, installed, "bad", site_directory)
    result = project.cli("gate", "plan.yaml", "--set", "cases.csv", "--against-ref", "HEAD", code=3)
    assert "PYTHONPATH" in result.out + result.err


def test_a_ref_does_not_pass_on_an_ignored_file_unless_the_plan_lists_it(project):
    files = {
        "bot.py": "def answer(case): return open('model.dat').read()",
        "model.dat": "STATE",
        ".gitignore": "*.dat",
    }
    write_application(project, files)
    commit_all(project)
    write_files(project, files, "bad")
    assert "model.dat" in run_gate(project, "--against-ref", "HEAD", code=3)["headline"]
    project.write("plan.yaml", PLAN | {"files": ["model.dat"]})
    run_gate(project, "--against-ref", "HEAD", code=0)


@pytest.mark.parametrize("has_git", [False, True])
def test_a_file_that_was_never_seen_comes_from_git_or_gives_no_evidence(project, has_git):
    files = OBSERVED_APPLICATIONS["computed name"]
    write_application(project, files)
    if has_git:
        commit_all(project)
    project.cli("publish", "plan.yaml", "--first")
    write_files(project, files, "bad")
    if has_git:
        assert_blocks(run_gate(project))
    else:
        assert "prompt.txt" in run_gate(project, code=3)["headline"]
        project.cli("publish", "plan.yaml", code=3)


def test_a_run_that_finds_a_changed_file_starts_again_as_a_new_version(project):
    files = OBSERVED_APPLICATIONS["computed name"]
    write_application(project, files)
    project.cli("plan", "save", "plan.yaml")
    write_files(project, files, "bad")
    run = project.json("run", "plan.yaml", "cases.csv")
    assert (run["version"], run["status"], run["pass_rate"]) == (2, "completed", 0)
    assert project.json("status")["attention"] == []


def test_a_program_that_cannot_be_observed_never_passes_on_a_changed_file(project):
    source = "import subprocess\ndef answer(case): return subprocess.getoutput('cat p*.txt')"
    files = {"bot.py": source, "prompt.txt": "STATE"}
    write_application(project, files)
    project.cli("run", "plan.yaml", "cases.csv")
    project.cli("publish", "plan.yaml", "--first")
    write_files(project, files, "bad")
    assert_blocks(run_gate(project, "--fresh"))


@pytest.mark.parametrize("is_absolute", [False, True])
@pytest.mark.parametrize("listed", [[], ["src/helper.py"]])
def test_pythonpath_gives_each_checkout_its_own_source(project, monkeypatch, is_absolute, listed):
    files = {
        "bot.py": APPLICATIONS["helper"]["bot.py"],
        "src/helper.py": HELPER,
        "plan.yaml": PLAN | {"files": listed},
    }
    write_application(project, files, "good", "base")
    write_application(project, files, "bad")
    monkeypatch.setenv("PYTHONPATH", str(project.directory / "src") if is_absolute else "src")
    process = project.spawn(
        "gate", "plan.yaml", "--against", "base/plan.yaml", "--set", "cases.csv", "--json"
    )
    assert_blocks(json.loads(process.communicate()[0]))


def test_a_baseline_that_reads_the_candidates_file_by_absolute_path_gives_no_evidence(project):
    source = f"def answer(case): return open({str(project.directory / 'prompt.txt')!r}).read()"
    files = {"bot.py": source, "prompt.txt": "STATE"}
    write_application(project, files, "good", "base")
    write_application(project, files, "bad")
    assert "another version's file" in run_gate(project, "--against", "base/plan.yaml", code=3)["headline"]


@pytest.mark.parametrize("baseline", [["--against", "base/plan.yaml"], ["--against-ref", "HEAD"]])
def test_an_editable_install_in_the_applications_own_interpreter(project, baseline):
    venv.create(project.directory / ".venv", symlinks=True)
    (site_directory,) = project.directory.glob(".venv/lib/*/site-packages")
    (site_directory / "app.pth").write_text(str(project.directory / "src"))
    files = {
        "plan.yaml": PLAN
        | {"python": ".venv/bin/python", "target": {"kind": "python", "function": "app.bot:answer"}},
        "src/app/__init__.py": HELPER,
        "src/app/bot.py": f"""
            import importlib.util, sys
            from app import REPLY
            assert sys.prefix != {sys.prefix!r} and importlib.util.find_spec("dagster") is None
            def answer(case): return REPLY
        """,
        ".gitignore": ".venv\nbase\n",
    }
    write_application(project, files, "good", "base")
    write_application(project, files)
    commit_all(project)
    write_files(project, files, "bad")
    assert_blocks(run_gate(project, *baseline))
