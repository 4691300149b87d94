"""Ends the processes that this one started when it ends, even by SIGKILL.

Otherwise vLLM's would hold their GPU for ever, and an embedded Ray's agents would stay for a minute.
Run as a script, this file waits for its standard input to close, which its parent's death does too.
"""

import multiprocessing
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker

import psutil


class Reaper:
    def __init__(self) -> None:
        # A variable of its own, so that a process can carry the marks of several reapers.
        self._mark = f"EVALFLEET_STARTED_BY_{uuid.uuid4().hex}"
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, self._mark], stdin=subprocess.PIPE, start_new_session=True
        )

    @contextmanager
    def adopting(self) -> Iterator[None]:
        """Marks the processes started inside this block, and their descendants."""
        # Started unmarked, it lives on to free the shared memory of those that are killed.
        resource_tracker.ensure_running()
        # Without this, a process that renames itself overwrites its environment, and so the mark.
        os.environ["SPT_NOENV"] = "1"
        os.environ[self._mark] = "1"
        try:
            yield
        finally:
            os.environ.pop(self._mark, None)

    def close(self) -> None:
        """Returns once they are gone."""
        if self._process.returncode is None:
            self._process.communicate()
        # Collects the exit statuses, or those killed would stay listed as zombies.
        multiprocessing.active_children()


def _kill_marked(mark: str) -> list[psutil.Process]:
    killed = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if mark in process.environ():
                process.kill()
                killed.append(process)
    return killed


if __name__ == "__main__":
    sys.stdin.buffer.read()
    # Until none is left, in case one of them was just starting another.
    for _ in range(100):
        if not _kill_marked(sys.argv[1]):
            break
        time.sleep(0.05)
