"""Rows of a dataset on the hub, or in a folder laid out like one."""

from collections.abc import Iterator

from evalfleet.errors import BadInput, describe
from evalfleet.files.names import Columns
from evalfleet.files.reader import checked
from evalfleet.files.row import Row


def read_hub_rows(
    name: str, config: str | None, split: str, columns: Columns, offline_cure: str
) -> Iterator[Row]:
    import datasets

    from evalfleet.files.parquet_rows import BATCH_ROWS, rows_of_batches

    try:
        dataset = datasets.load_dataset(name, config, split=split)
    except Exception as error:
        raise BadInput(f"Cannot load the dataset {name} ({describe(error)}). {offline_cure}") from None
    source = f"{name} ({split})"
    return checked(rows_of_batches(dataset.with_format("arrow").iter(BATCH_ROWS), source), source, columns)
