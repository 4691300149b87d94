"""A process known by its id and its start time, so that it is never taken for a later one with that id."""

from contextlib import suppress
from typing import NamedTuple, Self

import psutil

_CLOCK_DRIFT_S = 2
"""A start time is worked out from the time of booting, which moves when the clock is set."""


class ProcessId(NamedTuple):
    pid: int
    started: float

    @classmethod
    def of(cls, process: psutil.Process) -> Self:
        return cls(process.pid, process.create_time())

    def find(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(process.create_time() - self.started) < _CLOCK_DRIFT_S and is_alive(process):
                return process
        return None


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
