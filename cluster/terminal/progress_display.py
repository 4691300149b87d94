"""A progress bar at a terminal, and plain lines in a job log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from cluster.terminal.console import say
from evalfleet.analysis.measures import running
from evalfleet.store.spec import Progress, RunSpec

REFRESH_EVERY_S = 0.25
_LINE_EVERY_S = 5

Show = Callable[[int, int, str], None]
"""Takes the samples done, their total, and a remark."""


def scores_so_far(spec: RunSpec, progress: Progress) -> str:
    parts = [f"{name} so far {value:.3f}" for name, value in running(spec, progress).items()][:1]
    parts += [f"{count} {name}" for name in ("errors", "ungraded") if (count := getattr(progress, name))]
    return ", ".join(parts)


def progress_display() -> AbstractContextManager[Show]:
    return _bar() if sys.stderr.isatty() else _lines()


@contextmanager
def _lines() -> Iterator[Show]:
    line, said, due = "", "", 0.0

    def show(done: int, total: int, remark: str) -> None:
        nonlocal line, said, due
        line = f"{done}/{total} samples, {remark}".rstrip(", ")
        if time.monotonic() >= due:
            if due and line != said:
                say(said := line)
            due = time.monotonic() + _LINE_EVERY_S

    yield show
    if line != said:
        say(line)


@contextmanager
def _bar() -> Iterator[Show]:
    from rich import progress as rich
    from rich.console import Console

    remark_column = rich.TextColumn("{task.description}", markup=False)
    columns = [rich.BarColumn(), rich.MofNCompleteColumn(), rich.TimeRemainingColumn(), remark_column]
    display = rich.Progress(*columns, console=Console(stderr=True), refresh_per_second=4)
    with ExitStack() as stack:

        def show(done: int, total: int, remark: str) -> None:
            if not display.task_ids:
                stack.enter_context(display).add_task("", completed=done)
            display.update(display.task_ids[0], completed=done, total=total, description=remark)

        yield show
