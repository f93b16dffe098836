"""Kills commands at seeded random points, all on one store, and checks the store after each kill.

Run it from the checkout: python -m benchmarks.soak [--kills 200] [--seed 1]
"""

import argparse
import contextlib
import itertools
import os
import random
import tempfile
import time
from pathlib import Path

from tests.mock_server import MockServer
from tests.project import ProjectFixture
from tests.runs.crashes import CONCURRENCY, PHASES, CrashInjector


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for name in ("EVALPIPE_HOME", "EVALPIPE_SETTINGS", "DAGSTER_HOME"):
        os.environ.pop(name, None)
    start_time = time.monotonic()
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        contextlib.closing(MockServer()) as model,
    ):
        # A first command that outlives its kill counts the kill points of the phase.
        injector = CrashInjector(
            ProjectFixture(Path(directory)),
            model,
            random.Random(options.seed),
            initial_kill_point_count=10**6,
        )
        for number, phase in zip(range(1, options.kills + 1), itertools.cycle(PHASES)):
            print(f"{number}: {phase}", flush=True)
            injector.crash(phase)
    print(f"{injector.kills.total()} kills in {time.monotonic() - start_time:.0f} s, and nothing was lost.")
    for phase, kills in injector.kills.items():
        print(f"  {phase}: {kills}")
    print(
        f"At most {injector.max_repeated_calls} calls to one model were repeated, "
        f"with {CONCURRENCY} in flight."
    )


if __name__ == "__main__":
    main()
