"""How many wrong labels `suspects` finds: planted ones in Banking77, and real ones in IMDB.

    python -m benchmarks.suspect_labels [--cleanlab PYTHON]

Banking77 is by Casanueva, Temcinas, Gerz, Henderson and Vulić (2020), under CC BY 4.0. The IMDB
probabilities and crowd votes are by Northcutt, Athalye and Mueller (2021), under Apache-2.0. Both are read
from the directory that EVALPIPE_PUBLIC_DATA names.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import eval_pipeline
from benchmarks.banking77 import write_plans

SENTIMENTS = ("neg", "pos")
CLEANLAB = """
import json, sys, numpy
from cleanlab.filter import find_label_issues
labels, chances = map(numpy.array, json.load(sys.stdin))
print(find_label_issues(labels, chances, return_indices_ranked_by="self_confidence", n_jobs=1).tolist())
"""


def write_lines(path: Path, rows: Iterable[object]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def planted_in_top(
    data_directory: Path, directory: Path, seeds: Iterable[int], top: int = 50, step: int = 1
) -> list[int]:
    """For each seed, corrupt 5% of every `step`th case's labels and count them in the `top` suspects."""
    with (data_directory / "test.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[::step]
    options = sorted({row["category"] for row in rows})
    counts: list[int] = []
    for seed in seeds:
        generator = random.Random(seed)
        planted = {
            str(index): generator.choice([option for option in options if option != rows[index]["category"]])
            for index in generator.sample(range(len(rows)), len(rows) // 20)
        }
        cases = (
            {
                "reference": str(index),
                "text": row["text"],
                "expected": planted.get(str(index), row["category"]),
            }
            for index, row in enumerate(rows)
        )
        file_name = write_lines(directory / "banking.jsonl", cases)
        eval_pipeline.import_set("banking", file_name, replace=True, overwrite=True)
        # Runs follow the newest labels, so two serve for every seed.
        for plan in () if counts else write_plans(data_directory, directory):
            eval_pipeline.run(plan, "banking")
        counts.append(int(eval_pipeline.suspects("banking", limit=top).reference.isin(planted).sum()))
    return counts


class Imdb:
    """Every `step`th review, with its recorded probabilities as a run. The files hold no texts."""

    def __init__(self, data_directory: Path, directory: Path, step: int = 1) -> None:
        files = json.loads((data_directory / "imdb_test_set_index_to_filename.json").read_text())
        # Some file names appear twice, though none that the crowd voted on.
        names = [f"{index} {file}" for index, file in enumerate(files)][::step]
        self.labels = dict(
            zip(names, np.load(data_directory / "imdb_test_set_original_labels.npy")[::step], strict=True)
        )
        # Some of the recorded probabilities are just over 1, which neither tool takes.
        probabilities = np.load(data_directory / "imdb_test_set_pyx.npy")[::step]
        self.chances = dict(
            zip(names, (probabilities / probabilities.sum(axis=1)[:, None]).tolist(), strict=True)
        )
        cases = (
            {"reference": name, "text": name, "expected": SENTIMENTS[self.labels[name]]} for name in names
        )
        answers = (
            {"reference": name, "output": {"sentiment": {"neg": neg, "pos": pos}}}
            for name, (neg, pos) in self.chances.items()
        )
        plan = {
            "name": "imdb",
            "target": {"kind": "recorded", "file": write_lines(directory / "answers.jsonl", answers).name},
            "questions": {"sentiment": {"type": "choice", "options": SENTIMENTS}},
        }
        eval_pipeline.run(
            write_lines(directory / "imdb.yaml", [plan]), write_lines(directory / "imdb.jsonl", cases)
        )
        self.listed = list(eval_pipeline.export_set("imdb").reference)
        # As the authors count it: fewer than three of the five workers chose the given label.
        votes = json.loads((data_directory / "imdb_mturk.json").read_text())
        mislabeled = {
            f"{vote['id'].removeprefix('test/')}.txt" for vote in votes if vote["mturk"]["given"] < 3
        }
        self.errors = {name for name in self.listed if name.split()[1] in mislabeled}

    def ours(self) -> list[str]:
        return list(eval_pipeline.suspects("imdb").reference)

    def cleanlabs(self, python: str) -> list[str]:
        payload = [
            [int(self.labels[name]) for name in self.listed],
            [self.chances[name] for name in self.listed],
        ]
        output = subprocess.check_output([python, "-c", CLEANLAB], input=json.dumps(payload), text=True)
        return [self.listed[index] for index in json.loads(output)]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--cleanlab", metavar="PYTHON", help="an interpreter that has cleanlab installed")
    cleanlab = parser.parse_args().cleanlab
    data_directory = Path(os.environ["EVALPIPE_PUBLIC_DATA"])
    with tempfile.TemporaryDirectory() as directory:
        os.environ["EVALPIPE_HOME"] = str(Path(directory) / "store")
        counts = planted_in_top(data_directory / "banking77", Path(directory), range(10))
        print(f"Banking77, planted errors in the top 50, for seeds 0 to 9: {counts}", flush=True)
        imdb = Imdb(data_directory / "label-errors", Path(directory))
        rankings = {"evalpipe": imdb.ours()} | ({"cleanlab": imdb.cleanlabs(cleanlab)} if cleanlab else {})
        print(f"IMDB: {len(imdb.listed):,} listed reviews, {len(imdb.errors)} crowd-confirmed errors")
        for tool, ranking in rankings.items():
            hits = len(imdb.errors.intersection(ranking[:1000]))
            print(f"{tool}: {hits} ({hits / len(imdb.errors):.1%}) in the top 1,000 of {len(ranking):,}")


if __name__ == "__main__":
    main()
