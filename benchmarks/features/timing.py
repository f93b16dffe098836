"""Measures seconds and peak memory, and prints them as one table. Linux only."""

import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from benchmarks.processes import Measured

INTERFACES = ("CLI", "API", "Dagster", "web")


def _cpu_seconds(pid: int) -> float:
    stat_fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(stat_fields[11]) + int(stat_fields[12])) / os.sysconf("SC_CLK_TCK")


class Timings:
    def __init__(self, only: str) -> None:
        self._only = re.compile(only)
        self._cells: dict[str, dict[str, str]] = defaultdict(dict)

    def wants(self, feature: str) -> bool:
        return bool(self._only.search(feature))

    def add(self, feature: str, interface: str, measured: Measured) -> None:
        seconds, cpu, peak, _ = measured
        self._cells[feature][interface] = f"{seconds:.2f} s, {peak:,.0f} MB"
        print(
            f"{interface} {feature}: {self._cells[feature][interface]}, CPU {cpu:.2f} s",
            file=sys.stderr,
            flush=True,
        )

    def call(
        self, feature: str, interface: str, function: Callable[[], object], pid: int | None = None
    ) -> None:
        """Time `function`, and measure the CPU and memory of process `pid` (default: this one)."""
        if not self.wants(feature):
            return
        pid = pid or os.getpid()
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets peak RSS to the current RSS.
        cpu, start = _cpu_seconds(pid), time.perf_counter()
        function()
        seconds = time.perf_counter() - start
        peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        self.add(feature, interface, Measured(seconds, _cpu_seconds(pid) - cpu, int(peak) / 1024))

    def table(self) -> str:
        interfaces = [
            interface for interface in INTERFACES if any(interface in cells for cells in self._cells.values())
        ]
        rows = [["Feature", *interfaces], ["---", *["--:"] * len(interfaces)]]
        rows += [
            [name, *(cells.get(interface, "") for interface in interfaces)]
            for name, cells in self._cells.items()
        ]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)
