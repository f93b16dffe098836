"""The evalpipe command."""

import gc
import os
import resource
import signal
import sys

_EXIT_INTERRUPTED = 130
_OPEN_FILE_LIMIT = 10_240
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def _exclude_imports_from_gc() -> None:
    """Freeze imported objects: they are not garbage, and scanning them takes a third of a short run."""
    module_count = 0

    def freeze_new_modules(phase: str, _: object) -> None:
        nonlocal module_count
        if phase == "start" and module_count < (module_count := len(sys.modules)):
            gc.freeze()

    gc.set_threshold(200_000, 20, 100)
    gc.callbacks.append(freeze_new_modules)


def main() -> None:
    # Nothing is stored yet, and an interrupt inside an import would end in a traceback.
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: os._exit(_EXIT_INTERRUPTED))
    # Each call in flight uses a file descriptor, and the default soft limit is 1,024 or 256.
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft_limit < _OPEN_FILE_LIMIT:
        resource.setrlimit(
            resource.RLIMIT_NOFILE,
            (min(hard_limit, _OPEN_FILE_LIMIT) if hard_limit > 0 else _OPEN_FILE_LIMIT, hard_limit),
        )
    _exclude_imports_from_gc()
    from eval_pipeline.cli.main_group import run_command

    try:
        exit_code = run_command(sys.argv[1:])
    except BaseException as error:
        from eval_pipeline.errors import find_cause

        # A library may wrap the interrupt in another exception, and a second interrupt may occur anywhere.
        if find_cause(error, KeyboardInterrupt) is None:
            raise
        exit_code = _EXIT_INTERRUPTED
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: os._exit(exit_code))
    gc.freeze()
    if "dagster" in sys.modules or exit_code == _EXIT_INTERRUPTED:
        # Tearing down Dagster's modules takes longer than a small run does.
        import atexit

        atexit._run_exitfuncs()
        sys.stderr.flush()
        os._exit(exit_code)
    sys.exit(exit_code)
