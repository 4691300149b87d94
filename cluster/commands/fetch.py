"""`evalfleet fetch`: fill EVALFLEET_DATA_DIR from the hub, for nodes with no internet."""

import json
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from cluster.terminal.flags import parse_flags
from evalfleet.data.benchmarks import DATASETS, load_from_hub, local_path
from evalfleet.data.files import Row
from evalfleet.errors import BadInput
from evalfleet.options import Settings
from evalfleet.options.marks import Mark


class FetchOptions(Settings):
    """Datasets"""

    datasets: Annotated[list[Literal["gsm8k", "math-500", "math-hard"]], Mark.POSITIONAL]
    """Any of gsm8k, math-500 and math-hard."""


def main(argv: list[str]) -> int:
    options = parse_flags(FetchOptions, argv, "evalfleet fetch", "Download datasets into EVALFLEET_DATA_DIR.")
    for name, dataset in DATASETS.items():
        for split in dataset.splits if dataset.fetch_name in options.datasets else ():
            path = local_path(name, split)
            if path is None:
                raise BadInput(
                    "Set EVALFLEET_DATA_DIR to the folder to fill, one that the compute nodes can read."
                )
            count = _write(path, load_from_hub(name, split, "Run this on a machine with internet."))
            print(f"{path}: {count:,} rows")
    return 0


def _write(path: Path, rows: Iterable[Row]) -> int:
    """A run that starts meanwhile sees the whole of the old file, or the whole of the new."""
    lines = [json.dumps(row.original, ensure_ascii=False) + "\n" for row in rows]
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("w", encoding="utf-8") as file:
            file.writelines(lines)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise BadInput(f"Cannot write {path} ({error.strerror}). Check EVALFLEET_DATA_DIR.") from None
    finally:
        with suppress(OSError):
            partial.unlink()
    return len(lines)
