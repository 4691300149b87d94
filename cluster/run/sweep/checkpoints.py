"""A sweep's models: finding them by pattern, naming their folders, and seeing new ones come."""

import glob
import os
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from cluster.run.results_location import folder_name
from evalfleet.analysis.rows import natural_order
from evalfleet.errors import BadInput
from evalfleet.store.grid import Grid

QUIET_S = 5.0
"""A trainer writes a checkpoint's files one by one, and nothing says which is the last."""


def find_models(patterns: Sequence[str]) -> list[str]:
    models = []
    for pattern in patterns:
        is_pattern = re.search(r"[*?\[]", pattern) and not Path(pattern).exists()
        if not (found := _folders(pattern) if is_pattern else [pattern]):
            raise BadInput(f"No folder matches {pattern}. To wait for one, add --watch.")
        models += found
    return list(
        dict.fromkeys(str(Path(model).absolute()) if Path(model).is_dir() else model for model in models)
    )


def label_of(model: str, grid: Grid) -> str:
    """The last part of its name, or as many as tell it from the others. It is entered in the grid."""
    for label, source in grid.sources.items():
        if source == model:
            return label
    parts = [part for part in model.split("/") if part.strip(".")]
    labels = [folder_name("-".join(parts[-count:]))[-100:].lstrip(".") for count in range(1, len(parts) + 1)]
    for label in [
        *labels,
        *(f"{''.join(labels[:1])}-{number}" for number in range(2, len(grid.sources) + 3)),
    ]:
        # A folder that is gone may have moved here. If not, its runs will say so.
        taken_by = grid.sources.get(label)
        if taken_by is None or (taken_by.startswith("/") and not Path(taken_by).exists()):
            break
    grid.sources[label] = model
    grid.models = list(dict.fromkeys([*grid.models, label]))
    return label


class Watcher:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._next_look = 0.0
        self._seen: dict[str, tuple[object, float]] = {}
        self._offered: dict[str, object] = {}

    def settled(self, busy: Collection[str]) -> list[str]:
        """Folders that have stopped changing, oldest first. One that changes later is offered again."""
        ready = []
        if time.monotonic() < self._next_look:
            return []
        self._next_look = time.monotonic() + QUIET_S / 4
        found = (str(Path(each).absolute()) for pattern in self._patterns for each in _folders(pattern))
        for folder in (each for each in dict.fromkeys(found) if each not in busy):
            with suppress(OSError, ValueError):
                files = {entry.name: entry.stat() for entry in os.scandir(folder) if entry.is_file()}
                state = {name: (file.st_size, file.st_mtime_ns) for name, file in files.items()}
                if self._seen.get(folder, (None,))[0] != state:
                    self._seen[folder] = state, time.monotonic()
                elif (
                    self._offered.get(folder) != state and time.monotonic() - self._seen[folder][1] >= QUIET_S
                ):
                    ready.append((max(file.st_mtime_ns for file in files.values()), folder))
                    self._offered[folder] = state
        return [folder for _, folder in sorted(ready, key=lambda each: each[0])]


def _folders(pattern: str) -> list[str]:
    pattern = os.path.expanduser(pattern)  # noqa: PTH111
    matches = [pattern] if Path(pattern).exists() else glob.glob(pattern)  # noqa: PTH207
    return sorted((match for match in matches if Path(match).is_dir()), key=natural_order)
