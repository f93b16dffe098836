"""Calls that `gate --early-stop` saves on 10,000 cases, and how often it differs from the full run.

The baseline is right on 90% of cases. On each question the candidate flips 3% of all cases each way, and
the change comes on top of that. First whole gates are run, and then resumed for the full run's verdict.
Then the stopping rule alone is tried often enough to measure a rate of 1%.
"""

import argparse
import csv
import json
import os
import random
import statistics
import tempfile
from pathlib import Path

import eval_pipeline
from eval_pipeline.statistics.early_stopping import EarlyStopRule
from eval_pipeline.statistics.paired import Flips, Verdict, compute_verdict

CASES, LISTED, WRONG, NOISE = 10_000, 8_000, 0.10, 0.03
# Questions, and the change on the first of them.
SCENARIOS = [(1, -0.05), (1, 0.05), (1, 0.0), (5, -0.05), (5, 0.05), (5, 0.0)]


def draw(generator: random.Random, change: float) -> tuple[bool, bool]:
    """Return whether the baseline and the candidate are correct on one simulated case."""
    sample = generator.random()
    if sample < WRONG:
        return False, sample < NOISE + max(change, 0)
    return True, sample >= WRONG + NOISE + max(-change, 0)


def run_gate_trial(directory: Path, trial: str, question_count: int, change: float) -> tuple[float, bool]:
    """Return the fraction of calls saved, and whether the full run agrees on the Worse verdict."""
    generator, checks = random.Random(trial), [f"q{index}" for index in range(question_count)]
    outcomes = [{check: draw(generator, change * (check == "q0")) for check in checks} for _ in range(CASES)]
    plans = [directory / f"{trial}-{side}.yaml" for side in (0, 1)]
    for side, plan in enumerate(plans):
        rows = (
            {"reference": f"T-{index}", "output": {check_id: pair[side] for check_id, pair in case.items()}}
            for index, case in enumerate(outcomes)
        )
        plan.with_suffix(".jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        target = {"kind": "recorded", "file": plan.with_suffix(".jsonl").name}
        plan.write_text(
            json.dumps(
                {
                    "name": trial,
                    "target": target,
                    "questions": {check_id: {"type": "yes_no"} for check_id in checks},
                }
            )
        )
    early = eval_pipeline.gate(plans[1], "tickets", against=plans[0], early_stop=True)
    assert isinstance(early, eval_pipeline.Comparison)
    eval_pipeline.resume(early.b)
    full = eval_pipeline.compare(early.a, early.b)
    saved = early.early.calls_saved / CASES if early.early else 0
    return saved, bool(early.titles(Verdict.WORSE)) == bool(full.titles(Verdict.WORSE))


def rule_agrees(generator: random.Random, change: float) -> bool:
    outcomes = [draw(generator, change) for _ in range(LISTED)]
    fixed, breaks = (
        sum(candidate and not baseline for baseline, candidate in outcomes),
        [not candidate for baseline, candidate in outcomes if baseline],
    )
    rule = EarlyStopRule(fixed, 0, len(breaks))
    forecast = rule.forecast or next(filter(None, map(rule.add_case, breaks)))
    return (forecast == "worse") == (compute_verdict(Flips(fixed, sum(breaks))) is Verdict.WORSE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gates", type=int, default=5, help="Whole gates for each scenario.")
    parser.add_argument("--trials", type=int, default=2000, help="Trials of the rule for each change.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        os.environ["EVALPIPE_HOME"] = str(directory / "store")
        with (directory / "tickets.csv").open("w", newline="") as file:
            header = ["reference", "text", *(f"expected.q{index}" for index in range(5))]
            csv.writer(file).writerows(
                [header, *([f"T-{index}", f"ticket {index}", *["yes"] * 5] for index in range(CASES))]
            )
        eval_pipeline.import_set("tickets", directory / "tickets.csv")
        for index, (question_count, change) in enumerate(SCENARIOS):
            saved, agrees = zip(
                *(
                    run_gate_trial(directory, f"s{index}t{trial}", question_count, change)
                    for trial in range(arguments.gates)
                ),
                strict=True,
            )
            spread = f"{statistics.mean(saved):.0%} ({min(saved):.0%} to {max(saved):.0%})"
            print(
                f"{question_count} questions, {change * 100:+.0f} points: saved {spread}; "
                f"{sum(agrees)} of {len(agrees)} agree"
            )
    # At half a point the full run is equally likely to give either verdict, which is the hardest to forecast.
    for change in (-0.05, 0.05, 0.0, -0.005):
        generator = random.Random(0)
        differing = sum(not rule_agrees(generator, change) for _ in range(arguments.trials))
        print(f"The rule alone, {change * 100:+.1f} points: {differing} of {arguments.trials:,} differ")


if __name__ == "__main__":
    main()
