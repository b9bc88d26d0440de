"""Ctrl-C gets through while a library works on a large matrix."""

import signal
import threading

import numpy as np
import pytest

from thalweg._methods.interrupts import QUICK_ENTRIES, interruptible

LARGE = np.ones(QUICK_ENTRIES)


def test_results_errors_and_error_states_cross_threads():
    assert interruptible(np.sum, LARGE, axis=0) == QUICK_ENTRIES
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        interruptible(np.divide, LARGE, 0)


def test_the_caller_does_not_wait_for_the_call():
    released, ended = threading.Event(), threading.Event()

    def call(A):
        signal.raise_signal(signal.SIGINT)
        released.wait(60)
        ended.set()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            interruptible(call, LARGE)
        assert not ended.is_set()
    finally:
        signal.signal(signal.SIGINT, previous)
        released.set()
    assert ended.wait(60)
