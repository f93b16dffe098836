"""Runs a command with Postgres, Redis and two workers on loopback, and then removes them.

The command's environment names the servers, and the store and settings that the workers serve.
"""

import contextlib
import glob
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

BROKER_ENV, POSTGRES_ENV = "EVALPIPE_BROKER_URL", "EVALPIPE_POSTGRES_URL"
CELERY_SETTINGS = {"broker_env": BROKER_ENV, "postgres_env": POSTGRES_ENV}
_START_SECONDS, _STOP_SECONDS = 180, 20


class StartupError(Exception):
    pass


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _find_program(name: str, package: str) -> str:
    # Debian keeps Postgres's server programs off the path.
    path = shutil.which(name) or max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), default=None)
    if path is None:
        raise SystemExit(f"{name} is not installed. On Debian: apt-get install {package}")
    return path


@contextlib.contextmanager
def _run_process(
    command: list[Any], log: Path, stop_signal: int, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        process.send_signal(stop_signal)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _wait_for_log(process: subprocess.Popen[bytes], log: Path, expected_text: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if expected_text in log.read_text():
            return
        time.sleep(0.1)
    raise StartupError(f"{log.stem} did not start:\n{log.read_text()}")


def start_on_free_port(stack: contextlib.ExitStack, start: Callable[[int], Any]) -> Any:
    """Call `start` with a free port. Retry, since another process may bind the port first."""
    for _ in range(2):
        with contextlib.suppress(StartupError):
            return stack.enter_context(start(find_free_port()))
    return stack.enter_context(start(find_free_port()))


@contextlib.contextmanager
def run_postgres(port: int) -> Iterator[str]:
    password, options = secrets.token_hex(12), dict[str, Any]()
    with tempfile.TemporaryDirectory(prefix="evalpipe-postgres-") as name:
        directory, log = Path(name), Path(name, "postgres.log")
        (directory / "password").write_text(password)
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            user = pwd.getpwnam("nobody")
            options = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for path in (directory, directory / "password"):
                os.chown(path, user.pw_uid, user.pw_gid)
        initdb = Path(_find_program("initdb", "postgresql")).resolve()
        flags = "--username=evalpipe --pwfile=password --auth=scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [initdb, "data", *flags.split()], cwd=directory, stdout=subprocess.DEVNULL, check=True, **options
        )
        command = [initdb.with_name("postgres"), *f"-D data -F -h 127.0.0.1 -p {port} -k".split(), ""]
        url = f"postgresql+psycopg2://evalpipe:{password}@127.0.0.1:{port}/postgres"
        with _run_process(command, log, signal.SIGQUIT, cwd=directory, **options) as process:
            _wait_for_log(process, log, "ready to accept connections")
            yield url


@contextlib.contextmanager
def run_redis(port: int, password: str = "") -> Iterator[str]:
    password = password or secrets.token_hex(12)
    with tempfile.TemporaryDirectory(prefix="evalpipe-redis-") as name:
        config, log = Path(name, "redis.conf"), Path(name, "redis.log")
        config.write_text(f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\n')
        with _run_process(
            [_find_program("redis-server", "redis-server"), config], log, signal.SIGTERM, cwd=name
        ) as process:
            _wait_for_log(process, log, "Ready to accept connections")
            yield f"redis://:{password}@127.0.0.1:{port}/0"


@contextlib.contextmanager
def run_workers(
    count: int, directory: Path, environment: Mapping[str, str]
) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Run `count` single-process workers that log to `directory`."""
    command = [sys.executable, "-m", "eval_pipeline", "worker", "--processes", "1"]
    with contextlib.ExitStack() as stack:
        started = []
        for _ in range(count):
            log = directory / f"worker-{secrets.token_hex(3)}.log"
            started.append(
                (
                    stack.enter_context(
                        _run_process(command, log, signal.SIGQUIT, cwd=directory, env=environment)
                    ),
                    log,
                )
            )
        for process, log in started:
            _wait_for_log(process, log, "is ready")
        yield [process for process, _ in started]


@contextlib.contextmanager
def run_servers() -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield a project directory configured for Celery, and its environment variables."""
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="evalpipe-cluster-")))
        (directory / "evalpipe.yaml").write_text(
            f"celery: {{broker_env: {BROKER_ENV}, postgres_env: {POSTGRES_ENV}}}\n"
        )
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name != "DAGSTER_HOME" and not name.startswith("CELERY_")
        }
        yield (
            directory,
            inherited
            | {
                POSTGRES_ENV: start_on_free_port(stack, run_postgres),
                BROKER_ENV: start_on_free_port(stack, run_redis),
                "EVALPIPE_HOME": str(directory / ".evalpipe"),
                "EVALPIPE_SETTINGS": str(directory / "evalpipe.yaml"),
                "EVALPIPE_LOCAL_CLUSTER": str(directory),
            },
        )


def main(command: list[str]) -> int:
    if not command:
        raise SystemExit(f"Usage: uv run .ci/cluster COMMAND...\n\n{__doc__}")
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        with (
            run_servers() as (directory, environment),
            run_workers(2, directory, environment),
            subprocess.Popen(command, env=environment) as process,
        ):
            try:
                return process.wait()
            finally:
                process.send_signal(signal.SIGINT)
    except KeyboardInterrupt:
        return 130
    except (StartupError, FileNotFoundError) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
