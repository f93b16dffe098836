"""Builds a shape's store in the working directory, and names what is in it."""

import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.features.shapes import Shape, write_inputs
from benchmarks.features.timing import Timings
from benchmarks.processes import EVALPIPE, measure

_BUILT = Path("built")


def build(shape: Shape, timings: Timings) -> None:
    if _BUILT.exists():
        # These caches survive a label fix, and would make a reused store faster than a new one.
        for pattern in ("sets/*/notes/*", "runs/*/notes/themes.json"):
            for cache_file in Path(".evalpipe").glob(pattern):
                cache_file.unlink()
        return
    write_inputs(shape, Path())
    repeats = ["--repeats", str(shape.repeats)]
    timings.add("set import", "CLI", measure([EVALPIPE, "set", "import", "cases", "cases.csv"]))
    measure([EVALPIPE, "run", "v1.yaml", "cases", *repeats])
    measure([EVALPIPE, "publish", "bot@1", "--first"])
    # In a process of its own, since a command's peak memory starts from that of this process.
    measure([sys.executable, Path(__file__).with_name("history.py"), shape.runs - 2, shape.fixes])
    timings.add("run", "CLI", measure([EVALPIPE, "run", "v2.yaml", "cases", *repeats]))
    _BUILT.touch()


def _json(*arguments: str) -> Any:
    return json.loads(measure([EVALPIPE, *arguments, "--json"]).output)


class Project:
    """The latest run of each version, and a visible case whose label can be changed repeatedly."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.a, self.b = (_json("show", f"bot@{version}")["run"] for version in (1, 2))
        case = _json("set", "show", "cases", "--limit", "1")["first_cases"][0]
        self.reference, options = case["reference"], shape.answers(1)
        next_index = options.index(case["labels"]["q1"]) + 1
        # Each differs from the one before, so each is a fix of q1.
        self.labels: Iterator[str] = itertools.cycle([*options[next_index:], *options[:next_index]])
