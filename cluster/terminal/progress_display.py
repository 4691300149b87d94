"""A progress bar at a terminal, and plain lines in a job log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cluster.terminal.console import say
from evalfleet.store.spec import Progress

_LINE_EVERY_S = 5


def _scores(progress: Progress) -> str:
    parts = [f"accuracy so far {progress.correct / progress.ok:.3f}"] if progress.ok else []
    parts += [f"{count} {name}" for name in ("errors", "ungraded") if (count := getattr(progress, name))]
    return ", ".join(parts)


@contextmanager
def progress_display(progress: Progress, total: int) -> Iterator[Callable[[], None]]:
    """Gives a function to call whenever `progress` has changed."""
    with (_bar if sys.stderr.isatty() else _lines)(progress, total) as update:
        yield update


@contextmanager
def _lines(progress: Progress, total: int) -> Iterator[Callable[[], None]]:
    last_line = time.monotonic()

    def line() -> None:
        say(f"{progress.done}/{total} samples, {_scores(progress)}".rstrip(", "))

    def update() -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= _LINE_EVERY_S:
            last_line = time.monotonic()
            line()

    yield update
    line()


@contextmanager
def _bar(progress: Progress, total: int) -> Iterator[Callable[[], None]]:
    from rich import progress as rich
    from rich.console import Console

    columns = [rich.BarColumn(), rich.MofNCompleteColumn(), rich.TimeRemainingColumn(), "{task.description}"]
    with rich.Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as display:  # type: ignore[arg-type]
        bar = display.add_task("", total=total, completed=progress.done)
        yield lambda: display.update(bar, completed=progress.done, description=_scores(progress))
