"""Algebra under a time limit, in a child process that is started on first use and replaced when it ends."""

import asyncio
import contextlib
import json
import os
import selectors
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from evalfleet.errors import Halt

Outcome = tuple[bool | None, str | None]

# The child limits its own processor time. This is for one that is stopped or starved.
_PATIENCE_S = 120


async def compare(reference: str, prediction: str, seconds: float) -> Outcome:
    """Whether two answers in tidied LaTeX are the same, or None and the reason why that is not known."""
    return await _submit(reference, prediction, seconds)


async def vote_key(answer: str, seconds: float) -> str | None:
    """The same for equivalent answers. None if it cannot be computed in time."""
    is_known, key = await _submit(None, answer, seconds)
    return key if is_known else None


async def _submit(reference: str | None, prediction: str, seconds: float) -> Outcome:
    checker = _checker(os.getpid())
    return await asyncio.wrap_future(checker.thread.submit(checker.compare, reference, prediction, seconds))


class _Checker:
    """One thread owns the child, so it stays warm across event loops, and none of them ever waits for it."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="math-checker")
        self._child: subprocess.Popen[bytes] | None = None

    def compare(self, reference: str | None, prediction: str, seconds: float) -> Outcome:
        request = json.dumps([reference, prediction, seconds]).encode() + b"\n"
        for _ in range(2):  # A child that was ended from outside says nothing about this answer.
            child = self._child = self._child or _start()
            if outcome := _ask(child, request):
                return outcome
            self._child = None
            if _end(child) == -signal.SIGPROF:
                return None, f"The comparison took more than {seconds:g} s."
        return None, "The comparison ended the checker's process."


@cache
def _checker(pid: int) -> _Checker:
    """Keyed by process, since a fork inherits no thread."""
    return _Checker()


def _start() -> subprocess.Popen[bytes]:
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "judge.rules.checker_process"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
    )
    ready, cause = _ask(child, b"") or (None, "no reply")
    if not ready:
        _end(child)
        raise Halt(f"The math grader could not start ({cause}). Check that math-verify is installed.")
    return child


def _ask(child: subprocess.Popen[bytes], request: bytes) -> Outcome | None:
    assert child.stdin and child.stdout
    try:
        child.stdin.write(request)
        child.stdin.flush()
    except BrokenPipeError:
        return None
    with selectors.DefaultSelector() as selector:
        selector.register(child.stdout, selectors.EVENT_READ)
        line = child.stdout.readline() if selector.select(_PATIENCE_S) else b""
    if not line.endswith(b"\n"):
        return None
    equal, reason = json.loads(line)
    return equal, reason


def _end(child: subprocess.Popen[bytes]) -> int:
    with contextlib.suppress(BrokenPipeError), child:
        child.kill()
    return child.wait()
