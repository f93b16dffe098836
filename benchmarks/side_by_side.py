"""`evalpipe run` beside other tools: whole processes, in turn, against one loopback mock.

The job is to read a CSV of short labelled texts, ask the mock once for each, and score the answers.
Ours also runs it as a Dagster job and stores every answer durably.
"""

import argparse
import csv
import json
import random
import statistics
import tempfile
from pathlib import Path

from benchmarks.mock_model import fetch_statistics, mock_model
from benchmarks.peers.tools import PEERS, Job, Tool
from benchmarks.processes import EVALPIPE, measure

TEAMS = ("billing", "technical", "sales")
WORDS = "my invoice card login fails again please refund upgrade plan slow export seats today error"
WORK = ["10x8", "1000x8", "10000x64", "10000x64+judge"]


def write_cases(path: Path, count: int) -> int:
    """Write `count` cases to `path`, and return how many the mock answers correctly."""
    generator = random.Random(count)
    rows = [
        (f"T-{index}", " ".join(generator.choices(WORDS.split(), k=12)), generator.choice(TEAMS))
        for index in range(count)
    ]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("reference", "text", "expected.team"), *rows])
    return sum(row[2] == "billing" for row in rows)


def write_plan(path: Path, url: str, *, judged: bool = False) -> None:
    target = {"kind": "openai", "base_url": url, "model": "mock"}
    checks: dict[str, object] = {
        "questions": {"team": {"type": "choice", "ask": "Which team?", "options": TEAMS}}
    }
    if judged:
        metrics = {"polite": {"type": "judge", "rubric": "Is the reply courteous?"}}
        checks = {"judge": target | {"model": "judge"}, "metrics": metrics}
    path.write_text(json.dumps({"name": path.stem, "target": target, **checks}))


class Evalpipe:
    name = "evalpipe"

    def command(self, job: Job) -> list[str | Path]:
        plan = job.file.with_name("judged.yaml" if job.judged else "support.yaml")
        write_plan(plan, job.url, judged=job.judged)
        return [EVALPIPE, "run", plan, job.file, "--json", "--concurrency", str(job.concurrency)]

    def passed(self, output: str) -> int:
        (check,) = json.loads(output)["checks"].values()
        return int(check["right"] + (check["holdout"] or {"right": 0})["right"])


def compare(directory: Path, tools: list[Tool], url: str, workload: str, rounds: int) -> None:
    size, _, judged = workload.partition("+")
    cases, concurrency = map(int, size.split("x"))
    samples: dict[str, list[tuple[float, float]]] = {tool.name: [] for tool in tools}
    for round_number in range(rounds):
        # A new name each time, so that every round pays for importing its cases.
        file = directory / f"tickets-{size}{judged}-{round_number}.csv"
        correct_count = write_cases(file, cases)
        for tool in tools:
            seconds, _, peak, output = measure(
                tool.command(Job(file, url, concurrency, bool(judged))), directory
            )
            expected = (cases, 2 * cases) if judged else (correct_count, cases)
            assert (tool.passed(output), fetch_statistics(url).answered) == expected, tool.name
            samples[tool.name].append((seconds, peak))
    print(workload)
    medians = {
        name: statistics.median(seconds for seconds, _ in measurements)
        for name, measurements in samples.items()
    }
    for name, measurements in samples.items():
        times, peaks = zip(*measurements, strict=True)
        print(
            f"  {name}: median {medians[name]:.2f} s ({min(times):.2f} to {max(times):.2f}), "
            f"peak {max(peaks):.0f} MB, {medians[name] / medians[Evalpipe.name]:.2f}x",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=WORK, metavar="CASESxCONCURRENCY[+judge]")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["pydantic-evals"])
    parser.add_argument("--installed", type=Path, required=True, help="The folder given to peers/install")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if any("+" in workload for workload in arguments.work) and arguments.peers != ["pydantic-evals"]:
        parser.error("Only pydantic-evals has a judged job. Name the work.")
    tools: list[Tool] = [
        Evalpipe(),
        *(PEERS[name](arguments.installed.absolute()) for name in arguments.peers),
    ]
    with tempfile.TemporaryDirectory() as name, mock_model() as url:
        print("Warming up, which also makes the store:")
        compare(Path(name), tools, url, "5x1", 1)
        for workload in arguments.work:
            compare(Path(name), tools, url, workload, arguments.rounds)


if __name__ == "__main__":
    main()
