"""The sandbox: each program gets a new jail and a new interpreter, so none can affect the next."""

import asyncio
import math
import os
import platform
import threading
from concurrent.futures import ThreadPoolExecutor

from evalfleet.errors import BadInput, describe
from evalfleet.sandbox import DEFAULT_TIMEOUT_S, Execution, SandboxError
from judge.sandbox.jails import Jail, installed_jails
from judge.sandbox.limits import Limits
from judge.sandbox.process import execute


class NodeSandbox:
    """Runs at most `cores` programs at once, from threads, so that no event loop waits for one.

    It costs nothing until it is used, and needs no closing.
    """

    def __init__(self, cores: int | None = None, *, unsafe: bool = False, limits: Limits | None = None):
        self._threads = ThreadPoolExecutor(cores or _usable_cores(), thread_name_prefix="sandbox")
        self._limits = limits or Limits()
        self._choosing = threading.Lock()
        self._jail = Jail() if unsafe else None

    def check(self) -> Jail:
        """The jail that works on this node. Raises `BadInput`, with the cure, if none does."""
        with self._choosing:
            self._jail = self._jail or _working_jail()
            return self._jail

    async def run_python(
        self, code: str, *, timeout: float = DEFAULT_TIMEOUT_S, tests: str | None = None
    ) -> Execution:
        if not 0 < timeout < math.inf:
            raise BadInput(f"A program's timeout is a number of seconds above 0, not {timeout}.")
        sources = {"<program>": str(code)} | ({} if tests is None else {"<tests>": str(tests)})
        cancelled = threading.Event()
        running = self._threads.submit(lambda: _run(self.check(), self._limits, sources, timeout, cancelled))
        try:
            return await asyncio.wrap_future(running)
        finally:
            cancelled.set()


def _run(
    jail: Jail, limits: Limits, sources: dict[str, str], timeout: float, cancelled: threading.Event
) -> Execution:
    try:
        return execute(jail, limits, sources, timeout, cancelled)
    except OSError as error:
        raise SandboxError(f"The sandbox did not start: {describe(error)}") from None


def _working_jail() -> Jail:
    causes = {}
    for jail in installed_jails():
        try:
            cause = _run(jail, Limits(), {"<program>": "import math"}, 60, threading.Event()).failure
        except SandboxError as error:
            cause = str(error)
        if cause is None:
            return jail
        causes[jail.program] = cause
    tried = "".join(f"\n  {program}: {cause}" for program, cause in causes.items())
    raise BadInput(
        f"This runs a model's code, and {platform.node()} has no sandbox that works.{tried}\n"
        "Install bubblewrap on every node (`apt install bubblewrap`, or without root `conda install -c "
        "conda-forge bubblewrap`). Where user namespaces are forbidden, put the cluster's Apptainer on PATH "
        "(`module load apptainer`). --unsafe-no-sandbox runs the code with your own rights instead."
    )


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
