"""Judge validation: LLMBar's published agreement, and the coverage of the corrected confidence interval.

    python -m benchmarks.judge_checks

LLMBar is by Zeng, Yu, Gao, Meng, Goyal and Chen (2024), under the MIT licence. It is read from the directory
that EVALPIPE_PUBLIC_DATA names.
"""

import json
import os
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import eval_pipeline
from benchmarks.suspect_labels import write_lines
from eval_pipeline.statistics.agreement import AgreementCounts, estimate_corrected_rate

# The true pass rate, and how often the judge wrongly passes and wrongly fails.
LENIENT = (0.7, 0.4, 0.05)
JUDGES = (LENIENT, (0.5, 0.05, 0.3), (0.9, 0.5, 0.02), (0.5, 0.5, 0.5))

REPLAY = """
import json, pathlib, re

SCORES = json.loads(pathlib.Path(__file__).with_suffix(".json").read_text())

async def target(case):
    return case["text"]

async def judge(case):
    check = re.search(r"Rubric: (\\w+)", case["messages"][-1]["content"])[1]
    return json.dumps({"reasoning": "Recorded.", "score": SCORES[check][int(case["text"])]})
"""


def replay(directory: Path, name: str, scores: dict[str, list[float]]) -> str:
    """Return the id of a run whose judge replays `scores`. A case's reference is its list index."""
    (directory / f"{name}.py").write_text(REPLAY)
    write_lines(directory / f"{name}.json", [scores])
    plan = {
        "name": name,
        "target": {"kind": "python", "function": f"{name}:target"},
        "judge": {"kind": "python", "function": f"{name}:judge"},
        "metrics": {check: {"type": "judge", "rubric": check} for check in scores},
    }
    cases = (
        {"reference": str(index), "text": str(index)} for index in range(len(next(iter(scores.values()))))
    )
    files = write_lines(directory / f"{name}.yaml", [plan]), write_lines(directory / f"{name}.jsonl", cases)
    return eval_pipeline.run(*files).run


def checked(directory: Path, run: str, check: str, passes: Any, size: int) -> Any:
    sample = eval_pipeline.judge_sample(run, check=check, size=size)
    sample["mark"] = ["pass" if passes[int(reference)] else "fail" for reference in sample.reference]
    sample.to_csv(directory / "marks.csv", index=False)
    eval_pipeline.import_marks(run, directory / "marks.csv")
    return eval_pipeline.check_judge(run, check=check)


def llmbar(data_directory: Path, directory: Path) -> dict[str, tuple[int, int]]:
    """Return (agreements, marks) by presentation order. A pass means the first output is preferred."""
    rows = json.loads((data_directory / "Natural" / "GPT-4" / "Vanilla" / "result.json").read_text())
    orders = {"as_given": "swap = False", "swapped": "swap = True"}
    agreed, marked = Counter[str](), Counter[str]()
    # A set of 50 would hold some cases out, and those are never marked.
    for start in range(0, len(rows), 34):
        batch = rows[start : start + 34]
        scores = {
            check: [float(row["results"][0][order]["winner"] == "1") for row in batch]
            for check, order in orders.items()
        }
        run = replay(directory, f"llmbar{start}", scores)
        for check in orders:
            result = checked(directory, run, check, [row["label"] == 1 for row in batch], len(batch))
            agreed[check] += result.agreement.count
            marked[check] += result.marked
    return {check: (agreed[check], marked[check]) for check in orders}


def simulate(judge: tuple[float, float, float], trials: int, rows: int) -> tuple[Any, Any]:
    """Return the human marks and the judge's verdicts, with one row per trial."""
    true_rate, false_pass_rate, false_fail_rate = judge
    generator = np.random.default_rng(0)
    human_marks = generator.random((trials, rows)) < true_rate
    return human_marks, generator.random((trials, rows)) < np.where(
        human_marks, 1 - false_fail_rate, false_pass_rate
    )


def coverage_of_runs(directory: Path, trials: int, cases: int, marks: int) -> tuple[int, int]:
    """Count the trials whose interval contains the true rate, as (corrected, uncorrected)."""
    human_marks, verdicts = simulate(LENIENT, trials, cases)
    corrected = judged = 0
    for start in range(0, trials, 10):
        batch = range(start, min(start + 10, trials))
        run = replay(
            directory,
            f"trials{start}",
            {f"t{index}": verdicts[index].astype(float).tolist() for index in batch},
        )
        for index in batch:
            result = checked(directory, run, f"t{index}", human_marks[index], marks)
            corrected += result.corrected.range[0] <= LENIENT[0] <= result.corrected.range[1]
            judged += result.judged.range[0] <= LENIENT[0] <= result.judged.range[1]
    return corrected, judged


def coverage(judge: tuple[float, float, float], trials: int, rows: int, marks: int) -> tuple[float, float]:
    """Return the coverage and mean interval width of the formula alone, which allows more trials."""
    intervals = np.array(
        [
            estimate_corrected_rate(
                int(verdicts.sum()),
                rows,
                AgreementCounts.from_verdicts(zip(verdicts[:marks], human_marks[:marks], strict=True)),
            ).range
            for human_marks, verdicts in zip(*simulate(judge, trials, rows), strict=True)
        ]
    )
    low, high = intervals.T
    return float(np.mean((low <= judge[0]) & (judge[0] <= high))), float(np.mean(high - low))


def main() -> None:
    for judge in JUDGES:
        results = (coverage(judge, 10_000, 1000, marks) for marks in (20, 50, 200))
        print(
            judge,
            "with 20, 50, 200 marks:",
            *(f"{coverage_rate:.1%} (±{width * 50:.0f})" for coverage_rate, width in results),
        )
    with tempfile.TemporaryDirectory() as directory:
        os.environ["EVALPIPE_HOME"] = str(Path(directory) / "store")
        print(
            "LLMBar:",
            llmbar(Path(os.environ["EVALPIPE_PUBLIC_DATA"]) / "llmbar", Path(directory)),
            flush=True,
        )
        corrected, judged = coverage_of_runs(Path(directory), 200, 400, 50)
        print(
            f"Of 200 trials, the corrected range held the true rate in {corrected}, the judge's in {judged}."
        )


if __name__ == "__main__":
    main()
