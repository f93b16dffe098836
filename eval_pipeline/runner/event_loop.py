"""The event loop that every call in this process runs on.

There is one, because a user's async client is tied to the loop that first used it. It has a thread of its
own, so that an interrupt never lands inside a call, and a notebook's loop is left alone.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache
from typing import Any


@cache
def _get_event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()

    def run_loop() -> None:
        while True:
            # asyncio propagates these from a user's task, which would block every caller forever.
            with suppress(KeyboardInterrupt, SystemExit):
                loop.run_forever()

    threading.Thread(target=run_loop, name="evalpipe-calls", daemon=True).start()
    return loop


def run_coroutine[T](coroutine: Coroutine[Any, Any, T], on_interrupt: Callable[[], None] | None = None) -> T:
    """Run `coroutine` on the shared loop and return its result.

    On an interrupt, call `on_interrupt` and wait for completion (or cancel, if it is None), then re-raise.
    """
    future = asyncio.run_coroutine_threadsafe(coroutine, _get_event_loop())
    try:
        wait([future])
    except BaseException:
        if on_interrupt is None:
            future.cancel()
        else:
            on_interrupt()
            wait([future])
        raise
    return future.result()


def run_in_thread[T](function: Callable[[], T], name: str) -> Future[T]:
    """Run `function` in a daemon thread, which unlike a pool's thread does not block process exit."""
    future: Future[T] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_function, name=name, daemon=True).start()
    return future
