"""Ends an engine's processes when their replica ends, even by SIGKILL: vLLM's would hold the GPU for ever.

Run as a script, this file waits for its standard input to close, which the replica's death does too.
"""

import multiprocessing
import os
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker

import psutil

_MARK = "EVALFLEET_ENGINE_ID"


class Reaper:
    def __init__(self) -> None:
        self._mark = uuid.uuid4().hex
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
        os.environ[_MARK] = self._mark
        try:
            yield
        finally:
            os.environ.pop(_MARK, None)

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
            if process.environ().get(_MARK) == mark:
                process.kill()
                killed.append(process)
    return killed


if __name__ == "__main__":
    sys.stdin.buffer.read()
    # Again, in case one of them was just starting another.
    for _ in range(20):
        if not (dying := _kill_marked(sys.argv[1])):
            break
        psutil.wait_procs(dying, timeout=0.25)
