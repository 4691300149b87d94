"""A table saved in each format that the reader takes."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

TEXT_FORMATS = ["jsonl", "json", "csv", "tsv"]
FORMATS = [*TEXT_FORMATS, "parquet", "xlsx"]


def as_grid(rows):
    return [list(rows[0]), *([row[name] for name in rows[0]] for row in rows)]


def delimited(grid, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(grid)
    return text.getvalue()


def as_text(rows, suffix):
    if suffix == "jsonl":
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    if suffix == "json":
        return json.dumps(rows, ensure_ascii=False, indent=2)
    return delimited(as_grid(rows), "\t" if suffix == "tsv" else ",")


def workbook(grid):
    book = openpyxl.Workbook()
    for cells in grid:
        book.active.append(cells)
    return book


def save_grid(path, grid):
    if path.suffix == ".xlsx":
        workbook(grid).save(path)
    else:
        path.write_bytes(delimited(grid, "\t" if path.suffix == ".tsv" else ",").encode())
    return path


def save(path, rows):
    """In the format that the path's suffix names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".xlsx":
        save_grid(path, as_grid(rows))
    else:
        path.write_bytes(as_text(rows, path.suffix[1:]).encode())
    return path
