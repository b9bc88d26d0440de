from contextlib import contextmanager

from cupy.cuda.device import state


@contextmanager
def allow_synchronize(allow):
    before, state.may_wait = state.may_wait, allow
    try:
        yield
    finally:
        state.may_wait = before
