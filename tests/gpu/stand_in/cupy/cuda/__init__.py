from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

from .device import COUNT, Device, state

__all__ = ["Device"]

runtime = SimpleNamespace(
    getDeviceCount=lambda: COUNT, getDeviceProperties=lambda i: {"name": b"emulated on the CPU"}
)


class Stream(nullcontext):
    """All work is done at once, so there is nothing to wait for."""

    def __init__(self, non_blocking=False):
        super().__init__(self)

    def synchronize(self):
        pass


get_current_stream = Stream


def is_available():
    return True


def get_allocator():
    return lambda size: None


@contextmanager
def using_allocator(allocator):
    """It is told the size of each new array, and may raise. Its result is not used."""
    before, state.allocator = state.allocator, allocator
    try:
        yield
    finally:
        state.allocator = before
