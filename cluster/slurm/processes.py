"""Ending the processes that this one started, and no others."""

import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

POLL_EVERY_S = 0.1


def end_tree(process: subprocess.Popen[bytes], grace_s: float) -> None:
    """SIGTERM to the process and its descendants, then SIGKILL to those that are still there."""
    tree = _with_descendants([psutil.Process(process.pid)]) if process.poll() is None else set()
    for member in tree:
        with suppress(psutil.Error):
            member.terminate()
    deadline = time.monotonic() + grace_s
    while any(map(_is_alive, tree)) and time.monotonic() < deadline:
        time.sleep(POLL_EVERY_S)
    for member in _with_descendants(tree):
        with suppress(psutil.Error):
            member.kill()
    process.wait()


def _with_descendants(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    found = set()
    for process in filter(_is_alive, processes):
        with suppress(psutil.Error):
            found.update([process, *process.children(recursive=True)])
    return found


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
