"""Rows of a dataset on the hub, or in a folder laid out like one."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from evalfleet.data.files.names import Columns
from evalfleet.data.files.reader import checked, read_rows
from evalfleet.data.files.row import Row
from evalfleet.errors import BadInput

HUB_TIMEOUT_S = 5.0
# To `datasets`, a bare word such as `json` or `pandas` means: load whatever is in the current folder.
_HUB_NAME = re.compile(r"(?!buckets/)\w[\w.-]*/\w[\w.-]*")


def read_hub_rows(
    name: str, config: str | None, split: str, columns: Columns, offline_cure: str
) -> Iterator[Row]:
    source = f"{name} ({split})"
    try:
        if Path(name).is_dir():
            rows = _from_folder(Path(name).resolve(), config, split, columns, source)
        elif _HUB_NAME.fullmatch(name):
            rows = _rows(_from_hub(name, config, split, offline_cure), source)
        else:
            raise BadInput(
                f"{name} is neither a folder nor a hub name such as openai/gsm8k. "
                "For a file, use --local-data-path."
            )
        yield from checked(rows, source, columns)
    except BadInput:
        raise
    except Exception as error:  # `datasets` raises many kinds, its libraries' among them.
        cause = str(error.__cause__ or error) if "while generating" in str(error) else str(error)
        raise BadInput(f"Cannot load the dataset {name}: {' '.join(cause.split())[:400]}") from None


def _from_hub(name: str, config: str | None, split: str, offline_cure: str) -> Any:
    import datasets

    if _hub_answers(datasets.config):
        return datasets.load_dataset(name, config, split=split)
    try:
        with _cache_only(datasets.config):
            return datasets.load_dataset(name, config, split=split)
    except ConnectionError:
        raise BadInput(f"The hub cannot be reached, and {name} is not cached. {offline_cure}") from None


def _hub_answers(config: Any) -> bool:
    """Asked first, since `datasets` would retry for minutes behind a firewall that drops packets."""
    from huggingface_hub import get_session

    answered = threading.Event()

    def ask() -> None:
        with suppress(Exception):
            if get_session().head(config.HF_ENDPOINT, timeout=HUB_TIMEOUT_S).status_code < 500:
                answered.set()

    if not config.HF_HUB_OFFLINE:
        # In a thread, because no timeout covers looking up the host's name.
        thread = threading.Thread(target=ask, daemon=True)
        thread.start()
        thread.join(HUB_TIMEOUT_S)
    return answered.is_set()


@contextmanager
def _cache_only(config: Any) -> Iterator[None]:
    before, config.HF_HUB_OFFLINE = config.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        config.HF_HUB_OFFLINE = before


def _from_folder(
    folder: Path, config: str | None, split: str, columns: Columns, source: str
) -> Iterator[Row]:
    import datasets

    if saved := next((path for path in (folder / split, folder) if (path / "state.json").exists()), None):
        return _rows(datasets.load_from_disk(str(saved)), source)
    files = datasets.load_dataset_builder(str(folder), config).config.data_files
    if split not in files:
        splits = ", ".join(map(str, files))
        raise BadInput(f"{folder} has no split {split!r}. Choose one with --split: {splits}.")
    # `datasets` only says which files make up the split: its own readers would turn 007 into 7.
    return (row for path in files[split] for row in read_rows(path, columns))


def _rows(dataset: Any, source: str) -> Iterator[Row]:
    from evalfleet.data.files.parquet_rows import BATCH_ROWS, rows_of_batches

    return rows_of_batches(dataset.with_format("arrow").iter(BATCH_ROWS), source)
