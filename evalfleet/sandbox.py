"""Running code that a model wrote."""

from dataclasses import dataclass
from typing import Protocol

from evalfleet.errors import ModelError

DEFAULT_TIMEOUT_S = 10.0


class SandboxError(ModelError):
    """The sandbox failed, which says nothing about the program: its sample is never a wrong answer."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Execution:
    exit_status: int
    """As a shell gives it: 128 + N after signal N."""
    stdout: str
    """Of a long output, the start and the end."""
    stderr: str
    timed_out: bool
    failure: str | None
    """Why the program did not reach its last line: an error, a limit, or any exit. None if it did."""


class Sandbox(Protocol):
    async def run_python(
        self, code: str, *, timeout: float = DEFAULT_TIMEOUT_S, tests: str | None = None
    ) -> Execution:
        """Runs the code in a new interpreter, with no network, environment or files. May raise SandboxError.

        `timeout` is in seconds, and leaves out time spent waiting for a core. With `tests`, the code runs
        as an imported module would, and then they run among its names.
        """


class NoSandbox:
    """For a `Context` that was made by hand."""

    async def run_python(
        self, code: str, *, timeout: float = DEFAULT_TIMEOUT_S, tests: str | None = None
    ) -> Execution:
        raise SandboxError("This context was made without a sandbox.")
