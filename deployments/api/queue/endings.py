"""The status and cause of a run that has stopped."""

import re
from typing import NamedTuple

from deployments.api.queue.catalogue import Status
from deployments.api.queue.jobs import JobState
from deployments.api.queue.snapshots import final_summary
from evalfleet.store import layout
from evalfleet.store.folder import Folder
from evalfleet.store.grid import read_grid

_EXIT_CRASH, _EXIT_BAD_INPUT, _EXIT_INCOMPLETE = 1, 2, 3
_CAUSE_LENGTH = 4000
_NATIVE_STACK = "*** StackTrace Information ***"
_LAST_ERROR = re.compile(r".*^error: (.*?)(?:^To resume: |\Z)", re.DOTALL | re.MULTILINE)


class Ending(NamedTuple):
    status: Status
    cause: str | None = None


def ending_in(folder: Folder) -> Ending:
    """For a run whose exit code is not known."""
    summary = final_summary(folder)
    if summary.get("status") == "complete":
        return Ending("complete")
    return Ending(
        "incomplete", summary.get("cause") or "Its driver, or the cluster, stopped without warning."
    )


def ending_of(job: JobState, log: str, folder: Folder) -> Ending:
    if job.exit_code == 0 and read_grid(folder):
        return Ending("complete")
    if job.exit_code == 0 or job.was_stopped:
        return ending_in(folder)
    error = _LAST_ERROR.match(log)
    if job.exit_code in (_EXIT_BAD_INPUT, _EXIT_INCOMPLETE) and error:
        status: Status = "failed" if job.exit_code == _EXIT_BAD_INPUT else "incomplete"
        return Ending(status, error[1].strip()[:_CAUSE_LENGTH])
    if job.exit_code == _EXIT_CRASH:
        return Ending("failed", f"The driver crashed: {_last_line(log)} Its log has more.")
    if job.exit_code is None:
        cause = f"Ray lost the job, or could not start it: {_last_line(job.message)}"
    else:
        cause = f"The driver was stopped, with exit code {job.exit_code}."
    return Ending("incomplete" if folder.exists(layout.SPEC) or read_grid(folder) else "failed", cause)


def _last_line(text: str) -> str:
    """Python's exception comes after its stack, and Ray's own failed check before its stack."""
    before_stack = text.partition(_NATIVE_STACK)[0]
    return before_stack.strip().rpartition("\n")[2][:_CAUSE_LENGTH].removesuffix(".") + "."
