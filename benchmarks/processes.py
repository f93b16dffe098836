"""Times a command as a whole process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers.tools import QUIET

EVALPIPE = str(Path(sys.executable).with_name("evalpipe"))
# Without bytecode, a Python tool compiles itself at every start.
HIDDEN = ("PYTHONDONTWRITEBYTECODE", "EVALPIPE_HOME", "EVALPIPE_SETTINGS", "DAGSTER_HOME")


class Measured(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str = ""


def clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in HIDDEN} | QUIET


def measure(command: Sequence[object], directory: Path = Path(), codes: Sequence[int] = (0,)) -> Measured:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        words, start = [*map(str, command)], time.perf_counter()
        process = subprocess.Popen(words, cwd=directory, env=clean_environment(), stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode not in codes:
            raise SystemExit(f"{command} exited {process.returncode}:\n{err.read()}")
        peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)
        return Measured(seconds, usage.ru_utime + usage.ru_stime, peak, out.read())
