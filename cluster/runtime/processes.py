"""Ending the processes that evalfleet started, and no others."""

import os
import subprocess
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

import psutil

from evalfleet.system.process_id import is_alive

POLL_EVERY_S = 0.1
_EXIT_WAIT_S = 10


def end_tree(process: subprocess.Popen[bytes], grace_s: float) -> None:
    """SIGTERM to the process and its family, then SIGKILL to those that are still there."""
    family = _family_of([psutil.Process(process.pid)]) if process.poll() is None else set()
    for member in family:
        with suppress(psutil.Error):
            member.terminate()
    _wait_for_end(family, grace_s)
    kill_families(filter(is_alive, family))
    process.wait()


def kill_families(roots: Iterable[psutil.Process]) -> None:
    """Freezes them all first, so that none starts another, or is orphaned, unseen."""
    frozen: set[psutil.Process] = set()
    found = _family_of(roots)
    while found - frozen:
        for process in found - frozen:
            with suppress(psutil.Error):
                process.suspend()
        frozen |= found
        found = _family_of(filter(is_alive, frozen))
    for process in frozen:
        with suppress(psutil.Error):
            process.kill()
    _wait_for_end(frozen, _EXIT_WAIT_S)


def _family_of(roots: Iterable[psutil.Process]) -> set[psutil.Process]:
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


def _wait_for_end(processes: Collection[psutil.Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(POLL_EVERY_S)
