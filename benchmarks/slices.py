"""How often `diagnose` flags a slice that is only noise, and how often it ranks a planted one first.

Each seed is a set of 2,000 cases with a group, tags, a persona, an amount, labels and texts of varied length.
The target is wrong at random on 15% of them; the planted version is wrong on 45% of one persona of twenty.
"""

import argparse
import json
import os
import random
import tempfile
from pathlib import Path

import eval_pipeline

CASES, TEAMS = 2000, ("billing", "technical", "sales")


def write_lines(path: Path, rows: list[dict[str, object]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def trial(directory: Path, seed: int) -> tuple[bool, bool]:
    generator = random.Random(seed)
    cases: list[dict[str, object]] = []
    answers: list[dict[str, object]] = []
    for index in range(CASES):
        persona, label = generator.randrange(20), generator.randrange(3)
        cases.append(
            {
                "reference": f"{seed}-{index}",
                "text": "word " * generator.randrange(1, 40),
                "group": generator.choice(["email"] * 6 + ["chat", "phone"]),
                "tags": generator.sample("abcdefgh", generator.randrange(3)),
                "persona": f"p{persona}",
                "amount": str(generator.randrange(1000)),
                "expected": {"noise": TEAMS[label], "planted": TEAMS[label]},
            }
        )
        error_rates = {"noise": 0.15, "planted": 0.45 if persona == 7 else 0.15}
        output = {
            check: TEAMS[label - (generator.random() < error_rate)]
            for check, error_rate in error_rates.items()
        }
        answers.append({"reference": f"{seed}-{index}", "output": output})
    question = {"type": "choice", "options": TEAMS}
    target = {"kind": "recorded", "file": write_lines(directory / f"answers{seed}.jsonl", answers).name}
    plan = {"name": f"p{seed}", "target": target, "questions": {"noise": question, "planted": question}}
    (directory / "plan.yaml").write_text(json.dumps(plan))
    run = eval_pipeline.run(directory / "plan.yaml", write_lines(directory / f"set{seed}.jsonl", cases)).run
    noise, planted = (eval_pipeline.slices(run, check=check) for check in ("noise", "planted"))
    top_slice = planted.iloc[0]
    flagged = (noise.stands_out | noise.slow | noise.costly).any()
    return bool(flagged), bool(top_slice.stands_out and top_slice.value == "p7")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    seeds = parser.parse_args().seeds
    with tempfile.TemporaryDirectory() as directory:
        os.environ["EVALPIPE_HOME"] = f"{directory}/store"
        flagged, ranked_first = map(
            sum, zip(*(trial(Path(directory), seed) for seed in range(seeds)), strict=True)
        )
    print(f"With none planted, {flagged} of {seeds} sets flag a slice.")
    print(f"The planted slice is flagged and ranks first in {ranked_first} of {seeds}.")


if __name__ == "__main__":
    main()
