"""`evalfleet fetch`: fill EVALFLEET_DATA_DIR from the hub, for nodes with no internet."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cluster.runtime.loading import find_task, registered_tasks
from cluster.terminal.flags import parse_flags
from evalfleet.data.benchmarks import DATASETS, REVISION_FILE, data_dir, load_from_hub, replacing
from evalfleet.errors import BadInput
from evalfleet.options import Settings
from evalfleet.options.marks import Mark
from evalfleet.options.values import spelled

_FOLDERS = {dataset.fetch_name: folder for folder, dataset in DATASETS.items()}


class FetchOptions(Settings):
    """Datasets"""

    datasets: Annotated[list[str], Mark.POSITIONAL]
    """Any of gsm8k, math-500, math-hard, bfcl and lm-eval/NAME."""
    include_path: Annotated[str | None, spelled("include_path")] = None
    """A folder of your own YAML tasks for lm-eval."""
    trust_remote_code: Annotated[bool, spelled("trust_remote_code")] = False
    """Allow an lm-eval task that downloads code and runs it."""
    confirm_run_unsafe_code: Annotated[bool, spelled("confirm_run_unsafe_code")] = False
    """Allow loading an lm-eval task that runs code outside the sandbox."""


def main(argv: list[str]) -> int:
    options = parse_flags(FetchOptions, argv, "evalfleet fetch", "Download datasets into EVALFLEET_DATA_DIR.")
    fetchers = [_fetcher(name, options) for name in options.datasets]
    if not (root := data_dir()):
        raise BadInput("Set EVALFLEET_DATA_DIR to the folder to fill, one that the compute nodes can read.")
    for fetch in fetchers:
        for written in fetch(root):
            print(written)
    return 0


def _fetcher(name: str, options: FetchOptions) -> Callable[[Path], Iterable[object]]:
    if name in _FOLDERS:
        return partial(_fetch_built_in, _FOLDERS[name])
    task: Any = find_task(name) if name.partition("/")[0] in registered_tasks() else None
    if not hasattr(task, "_fetch"):
        raise BadInput(
            f"Cannot fetch {name!r}. Give 'gsm8k', 'math-500' or 'math-hard', or bfcl or lm-eval/NAME."
        )
    taken = options.model_dump(include=set(task.options_class.model_fields))
    return lambda root: task(task.options_class.model_validate(taken))._fetch(root)


def _fetch_built_in(name: str, root: Path) -> Iterator[str]:
    for split in DATASETS[name].splits:
        rows = list(load_from_hub(name, split, "Run this on a machine with internet."))
        with replacing(path := root / name / f"{split}.jsonl") as file:
            file.writelines(json.dumps(row.original, ensure_ascii=False).encode() + b"\n" for row in rows)
        yield f"{path}: {len(rows):,} rows"
    with replacing(root / name / REVISION_FILE) as file:
        file.write(DATASETS[name].commit.encode())
