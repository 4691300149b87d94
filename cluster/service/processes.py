"""Ending processes that an earlier command started, and never another that has one's id by now."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, Self

import psutil

_CLOCK_DRIFT_S = 2
"""A start time is worked out from the time of booting, which moves when the clock is set."""
_EXIT_WAIT_S = 10


class ProcessId(NamedTuple):
    pid: int
    started: float

    @classmethod
    def of(cls, process: psutil.Process) -> Self:
        return cls(process.pid, process.create_time())

    def find(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(process.create_time() - self.started) < _CLOCK_DRIFT_S and _is_alive(process):
                return process
        return None


def family_of(roots: Iterable[psutil.Process]) -> set[psutil.Process]:
    """With their descendants, and the orphans in a session that one of them leads."""
    family = set(roots)
    leaders = {process.pid for process in family}
    for process in psutil.process_iter():
        with suppress(OSError):
            if os.getsid(process.pid) in leaders:
                family.add(process)
    for process in list(family):
        with suppress(psutil.NoSuchProcess):
            family.update(process.children(recursive=True))
    return family - {psutil.Process()}


def kill_families(roots: Iterable[psutil.Process]) -> None:
    """Freezes them all first, so that none starts another, or is orphaned, unseen."""
    frozen: set[psutil.Process] = set()
    found = family_of(roots)
    while found - frozen:
        for process in found - frozen:
            with suppress(psutil.Error):
                process.suspend()
        frozen |= found
        found = family_of(filter(_is_alive, frozen))
    for process in frozen:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + _EXIT_WAIT_S
    while any(map(_is_alive, frozen)) and time.monotonic() < deadline:
        time.sleep(0.05)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
