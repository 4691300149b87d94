"""A run's stored rows: a page of them, or all as one Parquet file."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from evalfleet.errors import BadInput
from evalfleet.store import layout
from evalfleet.store.folder import Folder
from evalfleet.store.schema import schema_with


def read_page(folder: Folder, offset: int, limit: int) -> tuple[list[dict[str, Any]], int]:
    """The rows, and how many the run has. Decodes only the row groups that hold the page."""
    for _ in range(10):
        names = layout.part_names(folder)
        try:
            page = _page_of(folder, names, offset, limit)
        except FileNotFoundError:
            continue
        except pa.ArrowInvalid as error:
            raise BadInput(f"A part in {folder.location} is damaged ({error}). Resume the run.") from None
        # A live run only adds parts, unless it is compacting them.
        later = layout.part_names(folder)
        if set(names) <= set(later) and (names or not later):
            return page
    raise BadInput(f"{folder.location} keeps changing while it is read. Try again.")


def as_parquet(folder: Folder) -> memoryview:
    table = layout.read_samples(folder)
    file = pa.BufferOutputStream()
    pq.write_table(schema_with({}).empty_table() if table is None else table, file, compression="zstd")
    return memoryview(file.getvalue())


def _page_of(folder: Folder, names: list[str], offset: int, limit: int) -> tuple[list[dict[str, Any]], int]:
    rows: list[dict[str, Any]] = []
    passed = 0
    # A resumed run's earlier rows, which were compacted, come before its new parts.
    for name in sorted(names, key=lambda name: "/part-" in name):
        with folder.open(name) as file:
            part = pq.ParquetFile(file)
            for index in range(part.num_row_groups):
                count = part.metadata.row_group(index).num_rows
                if len(rows) < limit and passed + count > offset:
                    group = part.read_row_group(index, use_threads=False)
                    rows += group.slice(max(offset - passed, 0), limit - len(rows)).to_pylist()
                passed += count
    return rows, passed
