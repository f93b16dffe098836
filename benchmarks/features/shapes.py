"""The shapes of input, and the files that make each: a set, a model that answers at once, and two plans."""

import csv
import json
import random
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Shape:
    cases: int = 10_000
    words: int = 15
    questions: int = 5
    options: int = 3
    repeats: int = 1
    # Free-text outputs, scored by metrics in place of questions.
    free_text: bool = False
    runs: int = 2
    fixes: int = 0

    @property
    def checks(self) -> list[str]:
        return [f"q{question_index}" for question_index in range(self.questions)]

    def answers(self, question_index: int) -> list[str]:
        """Return the question's options: 3 of every 5 questions are choices, the rest Yes/No."""
        return (
            [f"team{index}" for index in range(self.options)]
            if question_index % 5 < 3 or self.free_text
            else ["no", "yes"]
        )


SHAPES = {
    "plain": Shape(),
    "long-texts": Shape(words=3_000),
    "77-options": Shape(options=77),
    "50-questions": Shape(questions=50),
    "free-text": Shape(free_text=True),
    "repeats": Shape(repeats=3),
    "500-runs": Shape(cases=100, runs=500),
    "2000-fixes": Shape(fixes=2_000),
}

# A case's labels are in its second word. Version 1 misses a tenth of them and version 2 an eighth.
_MODEL = """
from zlib import crc32

ANSWERS = {answers}


def answer(case, misses):
    number, labels, _ = case["text"].split(" ", 2)
    reply = {{}}
    for k, label in enumerate(labels.split("-")):
        answers, luck = ANSWERS[k], crc32(f"{{number}} {{k}} {{misses}}".encode())
        said, sure = answers[(int(label) + (luck % misses == 0)) % len(answers)], 0.51 + luck % 49 / 100
        if {free_text}:
            return f"Thank you for writing. I have passed ticket {{number}} to {{said}}."
        if answers[0] == "no":
            reply[f"q{{k}}"] = sure if said == "yes" else 1 - sure
        elif k == 0:
            reply["q0"] = dict.fromkeys(answers, (1 - sure) / (len(answers) - 1)) | {{said: sure}}
        else:
            reply[f"q{{k}}"] = said
    return reply


async def v1(case):
    return answer(case, 10)


async def v2(case):
    return answer(case, 8)
"""
_METRICS = [
    {"type": "contains"},
    {"type": "exact_match", "extract": r"team\d+"},
    {"type": "regex"},
    {"type": "token_f1", "threshold": 0.1},
    {"type": "not_contains", "value": "sorry"},
]


def write_inputs(shape: Shape, directory: Path) -> None:
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefghijklmnoprstu", k=2 + index % 8)) for index in range(5_000)]
    answers = [shape.answers(question_index) for question_index in range(shape.questions)]
    with (directory / "cases.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["reference", "text", *(f"expected.{check}" for check in shape.checks)])
        for index in range(shape.cases):
            labels = [int(generator.random() * len(options)) for options in answers]
            text = f"{index} {'-'.join(map(str, labels))} {' '.join(generator.choices(words, k=shape.words))}"
            writer.writerow([f"T-{index}", text, *map(list.__getitem__, answers, labels, strict=False)])
    (directory / "model.py").write_text(_MODEL.format(answers=answers, free_text=shape.free_text))
    if shape.free_text:
        checks = {"metrics": dict(zip(shape.checks, _METRICS, strict=True))}
    else:
        kinds = [
            {"type": "yes_no"} if "no" in options else {"type": "choice", "options": options}
            for options in answers
        ]
        checks = {"questions": dict(zip(shape.checks, kinds, strict=True))}
    for version in ("v1", "v2"):
        target = {"kind": "python", "function": f"model:{version}"}
        (directory / f"{version}.yaml").write_text(json.dumps({"name": "bot", "target": target, **checks}))
