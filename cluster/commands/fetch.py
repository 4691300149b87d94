"""`evalfleet fetch`: fill EVALFLEET_DATA_DIR from the hub, for nodes with no internet."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cluster.terminal.flags import parse_flags
from evalfleet.data.benchmarks import DATASETS, REVISION_FILE, data_dir, load_from_hub, replacing
from evalfleet.errors import BadInput
from evalfleet.options import Settings
from evalfleet.options.marks import Mark

_FOLDERS = {dataset.fetch_name: folder for folder, dataset in DATASETS.items()}


class FetchOptions(Settings):
    """Datasets"""

    datasets: Annotated[list[str], Mark.POSITIONAL]
    """Any of gsm8k, math-500 and math-hard."""


def main(argv: list[str]) -> int:
    options = parse_flags(FetchOptions, argv, "evalfleet fetch", "Download datasets into EVALFLEET_DATA_DIR.")
    if unknown := [name for name in options.datasets if name not in _FOLDERS]:
        raise BadInput(f"Cannot fetch {unknown[0]!r}. Give 'gsm8k', 'math-500' or 'math-hard'.")
    if not (root := data_dir()):
        raise BadInput("Set EVALFLEET_DATA_DIR to the folder to fill, one that the compute nodes can read.")
    for name in options.datasets:
        for path, count in _fetch_built_in(_FOLDERS[name], root):
            print(f"{path}: {count:,} rows")
    return 0


def _fetch_built_in(name: str, root: Path) -> Iterator[tuple[Path, int]]:
    for split in DATASETS[name].splits:
        rows = list(load_from_hub(name, split, "Run this on a machine with internet."))
        with replacing(path := root / name / f"{split}.jsonl") as file:
            file.writelines(json.dumps(row.original, ensure_ascii=False).encode() + b"\n" for row in rows)
        yield path, len(rows)
    with replacing(root / name / REVISION_FILE) as file:
        file.write(DATASETS[name].commit.encode())
