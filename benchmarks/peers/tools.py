"""How each peer is given the job, from the directory that `install` filled."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

QUIET = {"DO_NOT_TRACK": "1", "PROMPTFOO_DISABLE_TELEMETRY": "1", "PROMPTFOO_DISABLE_UPDATE": "1"}


@dataclass(frozen=True)
class Job:
    file: Path
    url: str
    concurrency: int
    judged: bool


class Tool(Protocol):
    name: str

    def command(self, job: Job) -> list[str | Path]: ...

    def passed(self, output: str) -> int:
        """Return the number of cases that passed."""


@dataclass
class Script:
    name: str
    installed: Path

    def command(self, job: Job) -> list[str | Path]:
        script = Path(__file__).with_name(f"with_{self.name.replace('-', '_')}.py")
        python = self.installed / self.name / "bin" / "python"
        return [python, script, job.file, job.url, str(job.concurrency), *["judged"] * job.judged]

    def passed(self, output: str) -> int:
        return int(output)


@dataclass
class Promptfoo:
    installed: Path
    name: str = "promptfoo"

    def command(self, job: Job) -> list[str | Path]:
        tests, config = job.file.with_name("promptfoo.csv"), job.file.with_name("promptfoo.json")
        tests.write_text(job.file.read_text().replace("expected.team", "__expected", 1))
        provider = {"id": "openai:chat:mock", "config": {"apiBaseUrl": job.url, "apiKey": "none"}}
        config.write_text(json.dumps({"prompts": ["{{text}}"], "providers": [provider], "tests": str(tests)}))
        settings = [
            f"PROMPTFOO_CONFIG_DIR={job.file.with_name('promptfoo')}",
            "PROMPTFOO_FAILED_TEST_EXIT_CODE=0",
        ]
        program = self.installed / "promptfoo" / "node_modules" / ".bin" / "promptfoo"
        options = f"--no-cache --no-table --no-progress-bar --max-concurrency {job.concurrency}"
        return ["env", *settings, program, "eval", "--config", config, *options.split()]

    def passed(self, output: str) -> int:
        return int(re.findall(r"([\d,]+) passed", output)[-1].replace(",", ""))


PEERS: dict[str, Callable[[Path], Tool]] = {
    "pydantic-evals": lambda installed: Script("pydantic-evals", installed),
    "inspect": lambda installed: Script("inspect", installed),
    "promptfoo": Promptfoo,
}
