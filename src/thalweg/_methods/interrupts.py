"""Lets Ctrl-C through during a long call into LAPACK or HiGHS, which look for no signals."""

import atexit
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any, TypeVar

from .._typing import Floats

Result = TypeVar("Result")

# A matrix with fewer entries is factorised within about 0.05 s.
QUICK_ENTRIES = 2**17
# Seconds between two looks for a signal, which on Windows does not end a wait.
POLL = 0.1
NAME = "thalweg-call"


def interruptible(function: Callable[..., Result], A: Floats, *args: Any, **options: Any) -> Result:
    """`function(A, ...)`, in another thread if A is large. It must change none of its arguments.

    After Ctrl-C that thread runs on, and its result is dropped.
    """
    if A.size < QUICK_ENTRIES or threading.current_thread() is not threading.main_thread():
        return function(A, *args, **options)
    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(function(A, *args, **options))
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=copy_context().run, args=(work,), name=NAME, daemon=True)
    thread.start()
    while not future.done():
        thread.join(POLL)
    thread.join()
    return future.result()


@atexit.register
def _wait() -> None:
    """An ordinary exit unloads the libraries under a call that runs on. One by Ctrl-C does not."""
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        for thread in threading.enumerate():
            if thread.name == NAME:
                thread.join()
