"""What a version holds, what makes a new one, and what is never stored."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.project import ProjectFixture, wait_until
from tests.versions.support import (
    PLAN,
    assert_blocks,
    build_cases,
    commit_all,
    find_stored_text,
    get_rates,
    run_gate,
    run_git,
    save_plan,
    write_application,
    write_files,
)

PROMPT_APPLICATION = {"bot.py": "def answer(case): return open('prompt.txt').read()", "prompt.txt": "STATE"}
CACHING_APPLICATION = {
    "bot.py": """
        import logging, pathlib, helper
        logging.basicConfig(filename="app.txt", level="INFO")
        CACHE = pathlib.Path(__file__).parent / "replies"
        def answer(case):
            logging.info("asked")
            CACHE.mkdir(exist_ok=True)
            if not (path := CACHE / case["text"]).exists():
                path.write_text(helper.REPLY)
            return path.read_text()
    """,
    "helper.py": "REPLY = 'STATE'\n",
}


def run_plan(project, *arguments):
    return project.json("run", "plan.yaml", "cases.csv", *arguments)


def test_only_a_file_in_use_makes_a_version(project):
    write_application(project, PROMPT_APPLICATION | {"unused.py": "", "README.md": ""})
    run_plan(project)
    write_files(
        project, {"unused.py": "x = 1", "README.md": "Text", "new.txt": "", "cases.csv": build_cases(25)}
    )
    assert save_plan(project) == 1
    write_files(project, PROMPT_APPLICATION, "bad")
    assert run_plan(project)["version"] == 2
    write_files(project, PROMPT_APPLICATION)
    assert run_plan(project, "--reuse")["version"] == 1
    assert list(project.json("plan", "show", "app@1")["project_files"]) == ["bot.py", "prompt.txt"]


def test_a_version_runs_again_after_its_files_are_gone(project):
    write_application(project, PROMPT_APPLICATION)
    save_plan(project)
    for name in PROMPT_APPLICATION:
        (project.directory / name).unlink()
    assert project.json("run", "app@1", "cases.csv")["pass_rate"] == 1
    assert project.json("try", "app@1", "text")["cases"][0]["output"] == "good"
    assert not (project.directory / "bot.py").exists()


def test_plan_diff_shows_the_changed_text_and_saves_nothing(project):
    write_application(project, PROMPT_APPLICATION)
    save_plan(project)
    write_files(project, PROMPT_APPLICATION, "bad")
    stored = {path: path.stat().st_mtime_ns for path in project.home.rglob("*")}
    assert (
        "--- a/prompt.txt\n+++ b/prompt.txt\n@@ -1 +1 @@\n-good\n+bad"
        in project.cli("plan", "diff", "app", "plan.yaml").out
    )
    assert project.json("plan", "show", "plan.yaml")["version"] is None
    assert {path: path.stat().st_mtime_ns for path in project.home.rglob("*")} == stored


def test_files_takes_directories_and_globs(project):
    files = {"prompts/a/b.txt": "", "config/a.json": "", "config/notes.md": ""}
    plan = PLAN | {"files": ["prompts/", "config/*.json"]}
    write_application(project, PROMPT_APPLICATION | files | {"plan.yaml": plan})
    assert save_plan(project) == 1
    for name, version in (("config/notes.md", 1), ("prompts/a/b.txt", 2), ("config/b.json", 3)):
        project.write(name, "edited")
        assert save_plan(project) == version
    project.write("plan.yaml", PLAN | {"files": ["config/*.yaml"]})
    assert "config/*.yaml" in project.cli("plan", "save", "plan.yaml", code=2).err


def test_a_log_and_a_cache_make_nothing_stale(project):
    write_application(project, CACHING_APPLICATION, "good", "base")
    write_application(project, CACHING_APPLICATION | {"helper.py": "REPLY = 'good'  # Edited."})
    first = run_gate(project, "--against", "base/plan.yaml", code=0)
    assert (project.directory / "app.txt").read_text().count("asked") == 24
    project.cli("run", "plan.yaml", project.write("more.csv", build_cases(30)))
    assert (project.directory / "app.txt").read_text().count("asked") == 54
    second = run_gate(project, "--against", "base/plan.yaml", code=0)
    assert (second["a"], second["b"]) == (first["a"], first["b"])
    assert save_plan(project) == 2


@pytest.mark.parametrize("is_outside", [False, True])
def test_a_cache_never_answers_for_another_version(project, is_outside):
    files = dict(CACHING_APPLICATION)
    if is_outside:
        files["bot.py"] = files["bot.py"].replace('"replies"', repr(str(project.get_control_path("replies"))))
    write_application(project, files)
    run_plan(project)
    project.cli("publish", "plan.yaml", "--first")
    write_files(project, files, "bad")
    assert_blocks(run_gate(project))
    assert_blocks(run_gate(project, "--fresh"))


def test_a_cache_does_not_hide_a_changed_variable(project, monkeypatch):
    files = CACHING_APPLICATION | {
        "bot.py": CACHING_APPLICATION["bot.py"].replace("helper.REPLY", "helper.get_reply()")
    }
    write_application(
        project, files | {"helper.py": "import os\ndef get_reply(): return os.getenv('APP_REPLY', 'good')"}
    )
    assert run_plan(project)["pass_rate"] == 1
    monkeypatch.setenv("APP_REPLY", "bad")
    assert run_plan(project)["pass_rate"] == 0


def test_a_cache_does_not_hide_drift(project):
    outage = project.get_control_path("outage")
    helper = f"import os\nREPLY = 'bad' if os.path.exists({str(outage)!r}) else 'good'"
    write_application(project, CACHING_APPLICATION | {"helper.py": helper})
    run_plan(project)
    project.cli("publish", "plan.yaml", "--first")
    outage.touch()
    assert_blocks(run_gate(project))


def test_a_cache_that_try_filled_answers_for_no_version(project):
    files = CACHING_APPLICATION | {"bot.py": CACHING_APPLICATION["bot.py"].replace('case["text"]', '"reply"')}
    write_application(project, files)
    project.cli("try", "plan.yaml", "text")
    project.cli("publish", "plan.yaml", "--first")
    write_files(project, files, "bad")
    assert_blocks(run_gate(project))


def test_a_cache_is_still_known_in_a_copy_of_the_project_and_its_store(project, monkeypatch):
    write_application(project, CACHING_APPLICATION)
    run_plan(project)
    project.cli("publish", "plan.yaml", "--first")
    copy = ProjectFixture(shutil.copytree(project.directory, project.get_control_path("copy")))
    monkeypatch.chdir(copy.directory)
    write_files(copy, CACHING_APPLICATION, "bad")
    assert_blocks(run_gate(copy))


def test_a_cache_database_from_before_any_run_is_not_used(project):
    source = """
        import helper, sqlite3
        connection = sqlite3.connect("cache.db", autocommit=True)
        connection.execute("CREATE TABLE IF NOT EXISTS cache (reply)")
        connection.execute("INSERT INTO cache VALUES (?)", [helper.REPLY])
        (REPLY,) = connection.execute("SELECT reply FROM cache ORDER BY rowid").fetchone()
        def answer(case): return REPLY
    """
    files = CACHING_APPLICATION | {"bot.py": source, ".gitignore": "cache.db\n__pycache__"}
    write_application(project, files)
    commit_all(project)
    subprocess.run([sys.executable, "bot.py"], check=True)
    write_files(project, files, "bad")
    assert_blocks(run_gate(project, "--against-ref", "HEAD"))


@pytest.mark.parametrize(
    "expression", ["os.listdir('.')", "subprocess.check_output(['tr', 'a', 'b'], input=b'a')"]
)
def test_a_test_set_or_a_report_makes_no_version(project, expression):
    write_application(
        project, {"bot.py": f"import os, subprocess\ndef answer(case): return {expression} and 'good'"}
    )
    run_plan(project)
    write_files(project, {"cases.csv": build_cases(25), "gate.md": "Pass", "gate.xml": "<testsuites/>"})
    assert save_plan(project) == 1


def test_a_database_that_the_target_updates_is_an_input_when_someone_else_edits_it(project):
    source = """
        import sqlite3
        def answer(case):
            connection = sqlite3.connect("shop.db", autocommit=True)
            connection.execute("UPDATE shop SET visits = visits + 1")
            return connection.execute("SELECT reply FROM shop").fetchone()[0]
    """

    def execute_sql(statement):
        with closing(sqlite3.connect(project.directory / "shop.db", autocommit=True)) as connection:
            connection.execute(statement)

    write_application(project, {"bot.py": source})
    execute_sql("CREATE TABLE shop AS SELECT 'good' AS reply, 0 AS visits")
    run_plan(project)
    assert run_plan(project)["version"] == 1
    project.cli("publish", "plan.yaml", "--first")
    execute_sql("UPDATE shop SET reply = 'bad'")
    assert_blocks(run_gate(project, "--fresh"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".env", "TOKEN_FOR_APP=marker-in-file"),
        ("ignored.txt", "marker-in-file"),
        ("credentials.json", "marker-in-file"),
        ("settings.yaml", "note: marker-in-file\napi_key: 'abcdef0123456789'"),
        ("settings.yaml", "note: marker-in-file\npassword: CorrectHorseBattery"),
        ("settings.yaml", "note: marker-in-file\nAuthorization: Bearer 0123456789abcdef0123"),
        ("large.txt", "marker-in-file".ljust(10_000_001)),
    ],
    ids=["dotfile", "ignored", "named as a key", "holds a key", "holds a password", "holds a token", "large"],
)
def test_a_private_or_large_file_is_hashed_and_never_stored(project, name, content):
    source = f"SETTINGS = open({name!r}).read()\ndef answer(case): return 'good'"
    write_application(project, {"bot.py": source, ".gitignore": "ignored.txt"})
    commit_all(project)
    project.write(name, content)
    run_plan(project)
    project.write("bot.py", f"{source}  # Edited.")
    assert project.json("run", "app@1", "cases.csv")["pass_rate"] == 1
    project.write(name, f"{content}\nmarker-in-edit")
    assert save_plan(project) == 2
    assert "marker-in" not in project.cli("plan", "diff", "app@1", "app@2").out
    assert f"{name} has changed" in project.cli("run", "app@1", "cases.csv", code=2).err
    assert find_stored_text(project, "marker-in") == []


def test_a_file_that_is_edited_during_a_run_does_not_reach_it(project, tmp_path_factory):
    control = tmp_path_factory.mktemp("control")
    source = f"""
        import os, time
        def answer(case):
            if os.path.exists({str(control / "started")!r}):
                while not os.path.exists({str(control / "edited")!r}):
                    time.sleep(0.02)
            reply = open("prompt.txt").read()
            open({str(control / "started")!r}, "w").close()
            return reply
    """
    write_application(project, PROMPT_APPLICATION | {"bot.py": source})
    process = project.spawn("run", "plan.yaml", "cases.csv", "--concurrency", 1)
    wait_until((control / "started").exists)
    project.write("prompt.txt", "bad")
    (control / "edited").touch()
    assert process.wait() == 0
    assert project.json("show", "latest")["pass_rate"] == 1


def test_a_ref_shares_ignored_files_and_each_run_records_its_commit(project):
    files = PROMPT_APPLICATION | {
        "bot.py": "def answer(case): return open('.env').read() and open('prompt.txt').read()"
    }
    write_application(project, files | {".env": "marker-in-file", ".gitignore": ".env\n"})
    base = commit_all(project)
    write_files(project, files, "bad")
    head = commit_all(project)
    comparison = run_gate(project, "--against-ref", "HEAD~1")
    assert_blocks(comparison)
    assert (comparison["run_a"]["commit"], comparison["run_b"]["commit"]) == (base, head)
    assert [difference["key"] for difference in comparison["differences"]] == ["file prompt.txt"]
    assert find_stored_text(project, "marker-in") == []
    assert run_git(project, "status", "--short", "--untracked-files=no") == ""
    output = project.cli("gate", "plan.yaml", "--set", "cases.csv", "--against-ref", base, code=4).out
    assert f"A is {comparison['a']}" in output
    assert "Changed files: prompt.txt." in output


def test_a_ref_has_its_own_recorded_answers(project):
    def write_answers(state):
        project.write(
            "answers.jsonl", [{"reference": case["reference"], "output": state} for case in build_cases()]
        )

    write_application(
        project, {"plan.yaml": PLAN | {"target": {"kind": "recorded", "file": "answers.jsonl"}}}
    )
    write_answers("good")
    commit_all(project)
    assert get_rates(run_gate(project, "--against-ref", "HEAD", code=0)) == (1, 1)
    write_answers("bad")
    assert_blocks(run_gate(project, "--against-ref", "HEAD", "--fresh"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plan.yaml", "--against-ref", "absent"], "names no commit"),
        (["plan.yaml", "--against-ref", "--all"], "names no commit"),
        (["new.yaml", "--against-ref", "HEAD"], "new.yaml does not exist at HEAD"),
        (["app", "--against-ref", "HEAD"], "is no file"),
        (["plan.yaml", "--against-ref", "HEAD", "--against", "plan.yaml"], "Keep one"),
    ],
)
def test_a_ref_that_cannot_be_used_is_refused(project, arguments, message):
    write_application(project, PROMPT_APPLICATION)
    commit_all(project)
    project.write("new.yaml", PLAN)
    assert message in project.cli("gate", *arguments, "--set", "cases.csv", code=2).err
    assert project.json("plan", "list") == []


@pytest.mark.parametrize(
    ("python", "message"), [("absent/python", "no executable"), ("true", "did not start")]
)
def test_an_interpreter_that_cannot_be_used_is_refused(project, python, message):
    write_application(project, PROMPT_APPLICATION | {"plan.yaml": PLAN | {"python": python}})
    assert message in project.cli("run", "plan.yaml", "cases.csv", code=2).err


def test_doctor_names_a_damaged_copy_and_it_is_never_run(project):
    write_application(project, PROMPT_APPLICATION)
    save_plan(project)
    (blob,) = (path for path in project.home.glob("blobs/*") if path.read_text() == "good")
    blob.write_text("evil")
    assert [item["file"] for item in project.json("doctor", code=3)["damaged"]] == [f"blobs/{blob.name}"]
    project.write("prompt.txt", "bad")
    assert "damaged" in project.cli("run", "app@1", "cases.csv", code=3).err
