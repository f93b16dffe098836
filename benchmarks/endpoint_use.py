"""How fully a run uses an endpoint: a slow one with many calls in flight, and ones with a hidden rate limit.

The mock measures, from the first call's arrival to the last one's reply.
"""

import argparse
import heapq
import json
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import islice
from pathlib import Path

from benchmarks.mock_model import Served, fetch_statistics, latencies, mock_model
from benchmarks.processes import EVALPIPE, clean_environment, measure
from benchmarks.side_by_side import write_cases, write_plan

SLOW_CASES, SLOW_WIDTH = 20_000, 256
_SETTLE_SECONDS = 15
# The mock's options, the calls a second that they allow, and the calls in flight.
LIMITS = [
    ("--kind bucket --seconds 1 --retry-after", 50, 8),
    ("--kind bucket --seconds 0.05 --retry-after", 100, 8),
    ("--kind bucket --seconds 0.05", 100, 64),
    ("--kind bucket --seconds 1 --retry-after", 4, 8),
    ("--kind window --seconds 1 --retry-after", 100, 8),
    ("--kind window --seconds 10", 20, 64),
    ("--kind sliding --seconds 1", 200, 64),
    ("--kind sliding --seconds 1 --retry-after", 50, 8),
]


@contextmanager
def daemon(directory: Path) -> Iterator[None]:
    ports = ["--port", "0", "--dagster-port", "0"]
    with subprocess.Popen(
        [EVALPIPE, "serve", *ports],
        cwd=directory,
        env=clean_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as serve:
        try:
            assert serve.stdout is not None
            assert any(line.startswith(b"Dagster UI") for line in serve.stdout)
            time.sleep(_SETTLE_SECONDS)
            yield
        finally:
            serve.send_signal(signal.SIGINT)


def run(options: str, case_count: int, concurrency: int, *extra_options: str) -> Served:
    with tempfile.TemporaryDirectory() as temporary_directory, mock_model(*options.split()) as url:
        directory = Path(temporary_directory)
        write_cases(directory / "cases.csv", case_count)
        write_plan(directory / "plan.yaml", url)
        command = [
            EVALPIPE,
            "run",
            "plan.yaml",
            "cases.csv",
            "--json",
            "--concurrency",
            str(concurrency),
            *extra_options,
        ]
        with daemon(directory) if "--queue" in extra_options else nullcontext():
            result = json.loads(measure(command, directory).output)
            while result["status"] in ("queued", "running"):
                time.sleep(_SETTLE_SECONDS)
                result = json.loads(measure([EVALPIPE, "show", "latest", "--json"], directory).output)
        assert (result["status"], result["failed"]) == ("completed", 0)
        return fetch_statistics(url)


def best_possible(sigma: float) -> float:
    """Return the utilization of a client with no overhead, which still waits for the last slow calls."""
    call_latencies, free_at = list(islice(latencies(200, sigma), SLOW_CASES)), [0.0] * SLOW_WIDTH
    for latency in call_latencies:
        heapq.heapreplace(free_at, free_at[0] + latency)
    return sum(call_latencies) / SLOW_WIDTH / max(free_at)


def busy(sigmas: list[float]) -> None:
    for sigma in sigmas:
        print(f"sigma {sigma}, at best: {best_possible(sigma):.1%}")
        for extra_options in ("", "--batch-size 4000", "--queue", "--queue --batch-size 4000"):
            served = run(f"--median-ms 200 --sigma {sigma}", SLOW_CASES, SLOW_WIDTH, *extra_options.split())
            seconds = served.last - served.first
            print(
                f"sigma {sigma} {extra_options}: {served.busy / SLOW_WIDTH / seconds:.1%} of {seconds:.1f} s"
            )


def limited(options: str, rate: int, concurrency: int, seconds: int) -> str:
    served = run(f"{options} --rate {rate} --median-ms 30 --sigma 0.5", rate * seconds, concurrency)
    # The initial burst took no time, and must not count towards the rate.
    burst_size = rate * float(options.split()[3])
    utilization = (served.answered - burst_size) / (served.last - served.first) / rate
    refused = served.refused / (served.refused + served.answered)
    return (
        f"{options}, {rate}/s, {concurrency} in flight: "
        f"{utilization:.1%} of the rate, {refused:.0%} of calls refused"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["busy", "limited"])
    parser.add_argument("--sigmas", type=float, nargs="+", default=[0.5, 1])
    parser.add_argument("--seconds", type=int, default=60, help="How long each limited run should take")
    arguments = parser.parse_args()
    if arguments.part == "busy":
        busy(arguments.sigmas)
        return
    # They mostly wait, so they can share the machine.
    with ThreadPoolExecutor(4) as pool:
        for line in pool.map(lambda limit: limited(*limit, arguments.seconds), LIMITS):
            print(line, flush=True)


if __name__ == "__main__":
    main()
