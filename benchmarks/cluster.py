"""A target that is bound by CPU, on one Celery worker and on two. It starts its own Postgres and Redis."""

import argparse
import json
import os
import subprocess
import sys
import time
import timeit
from collections import Counter
from pathlib import Path
from statistics import fmean

from tests.cluster import local

# A fixed amount of arithmetic, so that it takes longer when it has to share a core.
BOT = """
import os, time

def answer(case):
    start = time.thread_time()
    sum(n * n for n in range({steps}))
    return f"worker {{os.getpgrp()}} {{time.thread_time() - start}}"
"""
PLAN = {
    "name": "busy",
    "target": {"kind": "python", "function": "bot:answer"},
    "metrics": {"ran": {"type": "contains", "value": "worker"}},
}


def evalpipe(directory: Path, environment: dict[str, str], *arguments: str) -> str:
    command = [sys.executable, "-m", "eval_pipeline", *arguments, "--json"]
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(
            f"evalpipe {arguments[0]} exited {process.returncode}:\n{process.stdout}{process.stderr}"
        )
    return process.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--ms", type=float, default=45, help="of CPU for each case")
    parser.add_argument("--alone", action="store_true", help="also time one process, without Celery")
    options = parser.parse_args()
    seconds = timeit.timeit("sum(n * n for n in range(10**6))", timer=time.process_time, number=40) / 40
    with local.run_servers() as (directory, environment):
        (directory / "bot.py").write_text(BOT.format(steps=round(options.ms * 1000 / seconds)))
        (directory / "plan.yaml").write_text(json.dumps(PLAN))
        (directory / "cases.csv").write_text(
            "text\n" + "".join(f"case {index}\n" for index in range(options.cases))
        )
        evalpipe(directory, environment, "set", "import", "cases", "cases.csv")

        def time_run(name: str, environment: dict[str, str]) -> float:
            start = time.perf_counter()
            run = json.loads(evalpipe(directory, environment, "run", "plan.yaml", "cases"))
            seconds = time.perf_counter() - start
            rows = json.loads(evalpipe(directory, environment, "export", run["run"]))
            _, workers, cpu = zip(*(row["output"].split() for row in rows), strict=True)
            shares = " and ".join(f"{count / len(rows):.0%}" for count in Counter(workers).values())
            # A virtual core's speed drifts, and this shows whether it did between two runs.
            cpu_seconds = fmean(map(float, cpu)) * run["answered"]
            print(
                f"{name}: {run['answered']:,} cases in {seconds:.1f} s, shared {shares}. "
                f"The target took {cpu_seconds:.1f} s of CPU, or {cpu_seconds / seconds:.2f} cores",
                flush=True,
            )
            return seconds

        print(f"{options.ms:g} ms of CPU a case, on {os.cpu_count()} cores", flush=True)
        with local.run_workers(1, directory, environment):
            one_worker_seconds = time_run("One worker", environment)
            with local.run_workers(1, directory, environment):
                two_worker_seconds = time_run("Two workers", environment)
        print(f"Two workers are {one_worker_seconds / two_worker_seconds:.2f} times as fast as one")
        if options.alone:
            local_seconds = time_run(
                "No Celery", environment | {"EVALPIPE_SETTINGS": str(directory / "none.yaml")}
            )
            print(f"Two workers are {local_seconds / two_worker_seconds:.2f} times as fast as no Celery")


if __name__ == "__main__":
    main()
