"""Public datasets: from EVALFLEET_DATA_DIR where that is set, and otherwise from the hub."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evalfleet.data.files import Row, read_rows
from evalfleet.data.hub import read_hub_rows
from evalfleet.errors import BadInput
from evalfleet.system.paths import user_path


@dataclass(frozen=True, kw_only=True)
class Dataset:
    fetch_name: str
    hub_id: str
    config: str | None = None
    splits: tuple[str, ...] = ("test",)
    columns: tuple[str, ...]
    only_level: str | None = None


DATASETS = {
    "gsm8k": Dataset(
        fetch_name="gsm8k",
        hub_id="openai/gsm8k",
        config="main",
        splits=("train", "test"),
        columns=("question", "answer"),
    ),
    "math500": Dataset(fetch_name="math-500", hub_id="HuggingFaceH4/MATH-500", columns=("problem",)),
    "math_hard": Dataset(
        fetch_name="math-hard",
        hub_id="DigitalLearningGmbH/MATH-lighteval",
        columns=("problem",),
        only_level="Level 5",
    ),
}


def load_split(dataset: str, split: str) -> Iterator[Row]:
    path = local_path(dataset, split)
    fetch = f"Run `evalfleet fetch {DATASETS[dataset].fetch_name}` on a machine with internet"
    if path is None:
        return load_from_hub(dataset, split, f"{fetch}, with EVALFLEET_DATA_DIR set there and here.")
    if not has_local_split(dataset, split):
        raise BadInput(f"EVALFLEET_DATA_DIR is set, but {path} does not exist. {fetch}, or unset it.")
    return read_rows(path, DATASETS[dataset].columns)


def load_from_hub(dataset: str, split: str, offline_cure: str) -> Iterator[Row]:
    about = DATASETS[dataset]
    rows = read_hub_rows(about.hub_id, about.config, split, about.columns, offline_cure)
    return (row for row in rows if about.only_level is None or row.get("level") == about.only_level)


def has_local_split(dataset: str, split: str) -> bool:
    path = local_path(dataset, split)
    return path is not None and os.path.exists(path)  # noqa: PTH110 - Path.exists raises without permission.


def local_path(dataset: str, split: str) -> Path | None:
    """Where the split belongs in EVALFLEET_DATA_DIR, if that is set."""
    folder = os.environ.get("EVALFLEET_DATA_DIR")
    return user_path(folder) / dataset / f"{split}.jsonl" if folder else None
