"""The command under caps on its memory and its CPU time, which the system enforces."""

import io
import json
import subprocess
import sys
import zipfile

import pytest

from tests.file_formats.test_binary_formats import build_workbook

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")

RLIMIT_SCRIPT = """
import os, resource, runpy, sys
# Each core would add threads, whose stacks count as memory.
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
for limit in (resource.RLIMIT_DATA, resource.RLIMIT_CPU):
    resource.setrlimit(limit, (int(sys.argv.pop(1)),) * 2)
runpy.run_module("eval_pipeline", run_name="__main__")
"""
MEGABYTE = b"a" * 1_000_000
CELL = b'<row r="%d"><c r="A%d" t="s"><v>0</v></c></row>'


def run_with_limits(*arguments, megabytes, cpu_seconds):
    command = [sys.executable, "-c", RLIMIT_SCRIPT, str(megabytes * 10**6), str(cpu_seconds), *arguments]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)


def make_long_line_writer(start):
    """Return a writer of a 1 GB line. The file is sparse, so it uses little disk space."""

    def write(path):
        with path.open("wb") as file:
            file.write(start + MEGABYTE * 20)
            file.truncate(10**9)

    return write


def make_workbook_writer(parts):
    """Return a writer of a valid workbook whose archive members are overridden by `parts`."""

    def write(path):
        with (
            zipfile.ZipFile(io.BytesIO(build_workbook(["text"], ["a"]))) as source_archive,
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            for name, chunks in (
                {name: [source_archive.read(name)] for name in source_archive.namelist()} | parts
            ).items():
                with archive.open(name, "w") as part:
                    part.writelines(chunks)

    return write


def make_text_writer(start, piece="", times=0, end=""):
    return lambda path: path.write_text(start + piece * times + end)


def make_alias_writer(first, form):
    return make_text_writer(
        f"a0: &a0 {first}\n" + "".join(f"a{index + 1}: &a{index + 1} {form(index)}\n" for index in range(40))
    )


FILES = {
    "huge-case.csv": (make_long_line_writer(b"text\n"), "2 MB"),
    "huge-case.jsonl": (make_long_line_writer(b'{"text": "'), "2 MB"),
    "huge-list.json": (make_text_writer('[{"text": [', "[],", 5_000_000, "0]}]"), "2 MB"),
    "numbers.jsonl": (make_text_writer('{"text": [', "11,", 5_000_000, "0]}"), "2 MB"),
    "many.jsonl": (make_text_writer("", '{"text": "a"}\n', 1_000_001), "1,000,000"),
    "wide.csv": (make_text_writer("text\n", "ab,", 5_000_000), "2 MB"),
    "deep.json": (make_text_writer('[{"text": ', "[", 5_000_000), "100 levels"),
    "inflating.xlsx": (make_workbook_writer({"xl/sharedStrings.xml": [MEGABYTE] * 310}), "300 MB"),
    "repeating.xlsx": (
        make_workbook_writer(
            {
                "xl/sharedStrings.xml": [b"<sst><si><t>", MEGABYTE, b"</t></si></sst>"],
                "xl/worksheets/sheet1.xml": [CELL % (n, n) for n in range(1, 5_000)],
            }
        ),
        "300 MB",
    ),
    "aliases.yaml": (make_alias_writer("[x, x]", lambda n: f"[*a{n}, *a{n}]"), "counting aliases"),
    "merges.yaml": (make_alias_writer("{x: y}", lambda n: f"{{<<: [*a{n}, *a{n}]}}"), "counting aliases"),
    "long-aliases.yaml": (
        make_text_writer(f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 5_000}]"),
        "counting aliases",
    ),
    "long-list.yaml": (make_text_writer("a: [", "x,", 2_400_000, "]"), "values"),
    "deep.yaml": (make_text_writer("a: ", "[", 1_000_000), "nest"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_beyond_a_limit_is_refused_quickly(new_project, name):
    write, limit = FILES[name]
    write(path := new_project.directory / name)
    command = ("plan", "save") if path.suffix == ".yaml" else ("set", "import", "cases")
    result = run_with_limits(*command, name, megabytes=500, cpu_seconds=10)
    path.unlink()
    assert (result.returncode, limit in result.stderr) == (2, True), result.stderr[-2000:]
    assert new_project.json("set", "list") == new_project.json("plan", "list") == []


def test_large_cases_are_imported_run_reported_and_exported(project):
    sizes = [20_000] * 5_000 + [1_900_000]
    project.write("large.jsonl", ({"text": f"{index} ".ljust(size, "x")} for index, size in enumerate(sizes)))
    project.write("bot.py", "def answer(case):\n    return case['text'][:100]\n")
    target, metric = {"kind": "python", "function": "bot:answer"}, {"type": "contains", "value": "1"}
    project.write("bot.yaml", {"name": "bot", "target": target, "metrics": {"one": metric}})

    def command(*arguments):
        result = run_with_limits(*arguments, megabytes=1_500, cpu_seconds=120)
        assert result.returncode == 0, result.stderr[-2000:] + result.stdout[:3000]
        return result.stdout

    run = json.loads(command("run", "bot.yaml", "large.jsonl", "--json"))
    command("report", "latest", "--output", "report.html")
    command("export", "latest", "--output", "rows.jsonl")
    assert run["answered"] == len(sizes), run["errors"]
    assert (project.directory / "report.html").stat().st_size < sum(sizes) / 10
    with (project.directory / "rows.jsonl").open() as rows:
        assert sum(len(row) > 20_000 for row in rows) == run["checks"]["one"]["scored"]
    for path in project.directory.glob("*.jsonl"):
        path.unlink()
