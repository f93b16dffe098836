"""The progress bar, on a terminal."""

import os
import pty
import re
import subprocess
import sys

from tests.project import build_tickets
from tests.runs.support import ResponseGate, build_error_response


def test_the_bar_shows_done_failed_retries_rate_and_time_left(project, model):
    response_gate, faults = (
        ResponseGate(model, free=3),
        [build_error_response(400), build_error_response(503)],
    )
    model.reply = lambda call: faults.pop() if faults else response_gate.reply(call)
    arguments = ["run", project.plan(model), project.write("tickets.csv", build_tickets(30)), "--json"]
    master_fd, slave_fd = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "eval_pipeline", *arguments],
        stdout=subprocess.PIPE,
        stderr=slave_fd,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
    ) as process:
        os.close(slave_fd)
        output = b""
        try:
            while not re.search(rb"4 of 30 done, 1 failed, 1 retry, [\d.]+/s, \d+:\d\d:\d\d left", output):
                output += os.read(master_fd, 4096)
        finally:
            process.kill()
            os.close(master_fd)
        assert process.stdout.read() == b""
