"""Excel workbooks: the one visible sheet that has the columns."""

import warnings
import zipfile
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

import openpyxl

from evalfleet.data.files.limits import (
    HEADER_WITHIN_ROWS,
    MAX_ROW_CHARACTERS,
    MAX_WHOLE_BYTES,
    too_large,
    too_long,
)
from evalfleet.data.files.names import Columns
from evalfleet.data.files.row import Row
from evalfleet.data.files.table import Line, extent, find_header, header_not_found, rows_under
from evalfleet.data.files.values import Unreadable
from evalfleet.data.files.xlsx_cells import cell_value
from evalfleet.errors import BadInput, describe

_ROWS_IN_A_SHEET = 1_048_576
_NOT_CALCULATED = "is a formula with no stored result. Open the file in a spreadsheet and save it again."

# It warns about styles and extensions that saving would lose, and we save nothing.
warnings.filterwarnings("ignore", module="openpyxl")


def read_xlsx(file: BinaryIO, source: str, columns: Columns) -> Iterator[Row]:
    try:
        _check_archive(file, source)
        yield from _rows(file, source, columns)
    except BadInput:
        raise
    except Exception as error:  # openpyxl has no error of its own for a damaged file.
        raise BadInput(f"{source}: a damaged or cut-short workbook ({describe(error)}).") from None


def _check_archive(file: BinaryIO, source: str) -> None:
    with zipfile.ZipFile(file) as archive:
        if not any(name.startswith("xl/") and name.endswith(".xml") for name in archive.namelist()):
            raise BadInput(f"{source}: a zip archive, but not an xlsx workbook. Unpack it, or save as xlsx.")
        if sum(member.file_size for member in archive.infolist()) > MAX_WHOLE_BYTES:
            raise too_large(source)


def _rows(file: BinaryIO, source: str, columns: Columns) -> Iterator[Row]:
    tables, heads = {}, []
    for sheet in _open(file, results=False).worksheets:
        if sheet.sheet_state == "visible":
            lines = _lines(file, sheet, source)
            heads.append(head := list(islice(lines, HEADER_WITHIN_ROWS)))
            if header := find_header(head, columns):
                tables[sheet.title] = header, chain(head, lines)
    if not tables:
        raise header_not_found(source, max(heads, key=len, default=[]), columns)
    if len(tables) > 1:
        titles = " and ".join(map(repr, tables))
        raise BadInput(f"{source}: the sheets {titles} could each be the data. Hide or delete all but one.")
    [(title, (header, rest))] = tables.items()
    prefix = f"{source}, sheet {title!r}, line" if len(heads) > 1 else f"{source}, line"
    yield from rows_under(header, rest, prefix, "Give its column a name, or clear the cell.")


def _open(file: BinaryIO, *, results: bool) -> Any:
    return openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False)


def _cells(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # Some programs state too small a size, which would drop rows.
    return enumerate(sheet.iter_rows(), 1)


def _lines(file: BinaryIO, sheet: Any, source: str) -> Iterator[Line]:
    """openpyxl gives either formulas or their results, so the first formula opens the sheet a second time."""
    results = None
    for number, cells in _cells(sheet):
        if number > _ROWS_IN_A_SHEET:
            raise ValueError(f"a sheet has at most {_ROWS_IN_A_SHEET:,} rows")
        if any(cell.data_type == "f" for cell in cells):
            results = results or _cells(_open(file, results=True)[sheet.title])
            calculated = next(row for at, row in results if at == number)
            values = [_result(cell, result) for cell, result in zip(cells, calculated, strict=True)]
        else:
            values = [cell_value(cell) for cell in cells]
        if sum(len(value) for value in values if isinstance(value, str)) > MAX_ROW_CHARACTERS:
            raise too_long(f"{source}, line {number}")
        if extent(values):
            yield number, values


def _result(cell: Any, result: Any) -> Any:
    if cell.data_type == "f" and result.value is None and result.data_type != "str":
        return Unreadable(str(cell.value), _NOT_CALCULATED)
    return cell_value(result)
