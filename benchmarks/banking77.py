"""Banking77's test split on the embedded model: option names against five training examples an option.

The data is by Casanueva, Temcinas, Gerz, Henderson and Vulić (2020), under CC BY 4.0. It is read from
the directory that EVALPIPE_PUBLIC_DATA names.
"""

import csv
import json
import os
import tempfile
from collections import defaultdict
from pathlib import Path

import eval_pipeline


def write_plans(data_directory: Path, directory: Path) -> list[Path]:
    examples = defaultdict(list)
    with (data_directory / "train.csv").open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            examples[row["category"]].append(row["text"])
    paths = []
    for count in (0, 5):
        options = {name: {"examples": texts[:count]} for name, texts in examples.items()}
        question = {"title": "Intent", "type": "choice", "options": options}
        paths.append(directory / f"examples-{count}.yaml")
        plan = {"name": "banking", "target": {"kind": "embedded"}, "questions": {"intent": question}}
        paths[-1].write_text(json.dumps(plan, ensure_ascii=False), encoding="utf-8")
    return paths


def main() -> None:
    data_directory = Path(os.environ["EVALPIPE_PUBLIC_DATA"]) / "banking77"
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["EVALPIPE_HOME"] = str(Path(temporary_directory) / "store")
        read_options = eval_pipeline.ReadOptions(expected={"intent": "category"})
        runs = [
            eval_pipeline.run(plan, data_directory / "test.csv", reading=read_options)
            for plan in write_plans(data_directory, Path(temporary_directory))
        ]
        for run in runs:
            sides = run.checks["intent"].sides
            correct, scored = sum(side.right for side in sides), sum(side.scored for side in sides)
            print(
                f"Version {run.version}: {correct / scored:.1%} ({correct:,} of {scored:,}, holdout included)"
            )
        comparison = eval_pipeline.compare(runs[0].run, runs[1].run)
        print(comparison.headline, *comparison.sentences, sep="\n")


if __name__ == "__main__":
    main()
