"""Seconds and peak memory of every feature, through each way that users reach it, on one shape of input."""

import argparse
import contextlib
import dataclasses
import os
import tempfile
from pathlib import Path

from benchmarks.features.commands import time_commands
from benchmarks.features.pages import time_pages
from benchmarks.features.project import Project, build
from benchmarks.features.shapes import SHAPES
from benchmarks.features.timing import INTERFACES, Timings
from benchmarks.processes import HIDDEN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--cases", type=int, help="In place of the shape's own number.")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="Build the store once, under DIR.")
    parser.add_argument("--faces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--only", default="", metavar="REGEX", help="Only the features that match.")
    parser.add_argument("--rounds", type=int, default=1, help="Give each command's median of this many.")
    arguments = parser.parse_args()
    shape, timings = SHAPES[arguments.shape], Timings(arguments.only)
    shape = dataclasses.replace(shape, cases=arguments.cases or shape.cases)
    for name in HIDDEN:
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (arguments.keep or Path(temporary_directory)) / f"{arguments.shape}-{shape.cases}"
        directory.mkdir(parents=True, exist_ok=True)
        with contextlib.chdir(directory):
            build(shape, timings)
            project = Project(shape)
            if "CLI" in arguments.faces:
                time_commands(project, timings, arguments.rounds)
            if "web" in arguments.faces:
                time_pages(project, timings)
            # These come last, since a command's peak memory starts from that of this process.
            if "Dagster" in arguments.faces:
                from benchmarks.features.ticks import time_ticks

                time_ticks(project, timings)
            if "API" in arguments.faces:
                from benchmarks.features.functions import time_functions

                time_functions(project, timings)
    print(timings.table())


if __name__ == "__main__":
    main()
