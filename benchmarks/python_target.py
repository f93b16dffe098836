"""Times a trivial Python target, and saving its plan in a large repository.

python -m benchmarks.python_target [--against PYTHON], where PYTHON has another revision installed.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import measure

PLAN = "name: bot\ntarget: {kind: python, function: 'bot:answer'}\nmetrics: {correct: {type: exact_match}}\n"
FUNCTION = "def answer(case):\n    return case['text']\n"


def write_project(directory: Path, source: str, case_count: int) -> None:
    directory.mkdir()
    (directory / "plan.yaml").write_text(PLAN)
    (directory / "bot.py").write_text(source)
    rows = (f"text {index},text {index}\n" for index in range(case_count))
    (directory / "cases.csv").write_text("text,expected\n" + "".join(rows))


def write_unrelated_files(directory: Path, file_count: int) -> None:
    for index in range(file_count):
        path = directory / f"service_{index // 1000}" / f"package_{index // 20}" / f"module_{index}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"VALUE = {index}\n" * 200)


def commit_files(directory: Path) -> None:
    identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com")
    for arguments in (("init",), ("add", "--all"), ("commit", "--message", "Add files")):
        subprocess.run(["git", *identity, *arguments], cwd=directory, check=True, capture_output=True)


def report_timings(
    title: str, pythons: list[str], directory: Path, arguments: list[str], rounds: int
) -> None:
    """Alternate between `pythons`, with a new store each time."""
    timings: list[list[float]] = [[] for _ in pythons]
    for _ in range(rounds):
        for python, samples in zip(pythons, timings, strict=True):
            shutil.rmtree(directory / ".evalpipe", ignore_errors=True)
            samples.append(measure([python, "-m", "eval_pipeline", *arguments], directory).seconds)
    cells = (f"{statistics.median(s):.2f} s ({min(s):.2f} to {max(s):.2f})" for s in timings)
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    pythons = [sys.executable, *filter(None, [options.against])]
    with tempfile.TemporaryDirectory() as temporary:
        for case_count in (10, 10_000):
            for kind, source in (("plain", FUNCTION), ("async", f"async {FUNCTION}")):
                write_project(directory := Path(temporary, f"{kind}-{case_count}"), source, case_count)
                title = f"`run`, {case_count:,} cases, {kind}"
                report_timings(title, pythons, directory, ["run", "plan.yaml", "cases.csv"], options.rounds)
        write_project(directory := Path(temporary, "repository"), FUNCTION, 10)
        arguments = ["plan", "save", "plan.yaml"]
        report_timings("`plan save`, 3 files", pythons, directory, arguments, options.rounds)
        write_unrelated_files(directory, 20_000)
        report_timings("`plan save`, 20,000 files, no git", pythons, directory, arguments, options.rounds)
        commit_files(directory)
        report_timings("`plan save`, 20,000 files in git", pythons, directory, arguments, options.rounds)


if __name__ == "__main__":
    main()
