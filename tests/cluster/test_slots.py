"""Slot allocation in a full run depends on timing, so this tests `SlotSemaphore` directly."""

import subprocess
import sys
from contextlib import closing

from eval_pipeline.store.locks import SlotSemaphore
from tests.project import wait_until

# Calls `try_acquire` once per line of stdin.
ACQUIRE_SCRIPT = """
import pathlib, sys
from eval_pipeline.store.locks import SlotSemaphore
slots = SlotSemaphore.open(pathlib.Path(sys.argv[1]))
for _ in sys.stdin:
    print(slots.try_acquire(2), flush=True)
"""


def test_process_holding_all_slots_yields_one_to_a_waiter(tmp_path):
    command, pipes = [sys.executable, "-c", ACQUIRE_SCRIPT, tmp_path / "slots"], subprocess.PIPE
    with (
        closing(SlotSemaphore.open(tmp_path / "slots")) as slots,
        subprocess.Popen(command, stdin=pipes, stdout=pipes, text=True) as other,
    ):

        def acquire_in_other_process():
            print(file=other.stdin, flush=True)
            return other.stdout.readline().strip()

        def reacquire_slot(slot):
            slots.release(slot)
            return slots.try_acquire(2) == slot

        assert (slots.try_acquire(2), slots.try_acquire(2), reacquire_slot(1)) == (0, 1, True)
        assert acquire_in_other_process() == "None"
        wait_until(lambda: not reacquire_slot(1), 10)
        wait_until(lambda: acquire_in_other_process() == "1", 10)
        # A process never has to yield its last slot.
        assert (acquire_in_other_process(), reacquire_slot(0)) == ("None", True)
