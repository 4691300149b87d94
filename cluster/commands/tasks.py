"""`evalfleet tasks [WORD ...]`"""

import difflib
from collections.abc import Iterator
from typing import Annotated

from cluster.runtime.loading import find_task, registered_tasks
from cluster.terminal.console import say
from cluster.terminal.flags import parse_flags
from evalfleet.errors import BadInput
from evalfleet.options import Settings
from evalfleet.options.marks import Mark
from evalfleet.options.values import spelled
from evalfleet.system.paths import user_path
from evalfleet.system.text import printable

_WIDEST_NAME = 60


class TasksOptions(Settings):
    """Search"""

    words: Annotated[list[str], Mark.POSITIONAL] = []  # noqa: RUF012
    """List the tasks whose names hold all of these. Default: evalfleet's own, and lm-eval's in number."""
    include_path: Annotated[str | None, spelled("include_path")] = None
    """A folder of your own YAML tasks for lm-eval."""


def main(argv: list[str]) -> int:
    options = parse_flags(TasksOptions, argv, "evalfleet tasks", "Search the tasks, ours and lm-eval's.")
    words = [_folded(word) for word in options.words]
    listed = [*_listing(options.include_path and str(user_path(options.include_path).resolve()))]
    found = [
        row
        for row in listed
        if (all(word in _folded(row[0]) for word in words) if words else "/" not in row[0])
    ]
    if not found:
        names = {name.rpartition("/")[2]: name for name, *_ in reversed(listed)}
        near = ", ".join(names[each] for each in difflib.get_close_matches("_".join(words), names))
        hint = f" Did you mean {near}?" if near else ""
        raise BadInput(f"No task has {' and '.join(map(repr, options.words))} in its name.{hint}")
    found.sort(key=lambda row: _rank(row[0], row[1], words))
    rows = [("name", "kind", "metrics"), *((name, kind, ", ".join(metrics)) for name, kind, metrics in found)]
    widths = [min(max(len(row[column]) for row in rows), _WIDEST_NAME) for column in (0, 1)]
    for name, kind, metrics in rows:
        print(printable(f"{name:<{widths[0]}}  {kind:<{widths[1]}}  {metrics}".rstrip()))
    if not words and len(listed) > len(found):
        say(f"`evalfleet tasks WORD` also searches {len(listed) - len(found):,} of lm-eval's.")
    return 0


def _listing(include_path: str | None) -> Iterator[tuple[str, str, list[str]]]:
    for name in registered_tasks():
        try:
            task = find_task(name)
            if members := getattr(task, "_listing", None):
                yield from members(include_path)
            else:
                yield (
                    name,
                    "generation",
                    [*dict.fromkeys(["accuracy", *(metric.name for metric in task.metrics)])][:4],
                )
        except BadInput as error:
            if include_path:
                raise
            say(f"Note: {error}")


def _rank(name: str, kind: str, words: list[str]) -> tuple[object, ...]:
    """Ours, the very name, names that start with it, and among those groups, which model cards cite."""
    own, first = _folded(name.rpartition("/")[2]), "".join(words[:1])
    return "/" in name, own != first, not own.startswith(first), kind != "group", name


def _folded(name: str) -> str:
    return name.lower().replace("-", "_")
