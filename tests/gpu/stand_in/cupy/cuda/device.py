"""Two devices, and what each thread has chosen."""

import threading
from dataclasses import dataclass

COUNT = 2


class _State(threading.local):
    def __init__(self):
        self.devices, self.allocator, self.may_wait = [0], None, True


state = _State()


@dataclass(init=False)
class Device:
    id: int

    def __init__(self, device=None):
        self.id = state.devices[-1] if device is None else int(device)

    def __int__(self):
        return self.id

    def __enter__(self):
        state.devices.append(self.id)
        return self

    def __exit__(self, *exception):
        state.devices.pop()

    def __repr__(self):
        return f"<CUDA Device {self.id}>"
