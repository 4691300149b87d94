"""From a grid of cells, in a CSV file or a sheet, to rows under a header."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from evalfleet.data.files.limits import MAX_COLUMNS, too_wide
from evalfleet.data.files.names import Columns, missing, no_such_column
from evalfleet.data.files.row import Row
from evalfleet.data.files.values import Unreadable, as_text, excerpt, is_blank
from evalfleet.errors import BadInput

Line: TypeAlias = tuple[int, list[Any]]
"""A line's number, and its cells."""


def find_header(head: Sequence[Line], columns: Columns) -> Line | None:
    """The first line that names the columns or, if none are required, is as wide as the table."""
    if columns:
        return next((line for line in head if not missing(_texts(line[1]), columns)), None)
    width = usual_width(head)
    return next((line for line in head if width and extent(line[1]) >= width), None)


def header_not_found(source: str, head: Sequence[Line], columns: Columns) -> BadInput:
    """Explains by the line that comes closest to a header."""
    widest = find_header(head, ())
    if widest is None:
        return BadInput(f"{source}: has no rows.")
    number, cells = min([widest, *head], key=lambda line: len(missing(_texts(line[1]), columns)))
    headers = [text for text in _texts(cells) if text.strip()]
    return no_such_column(f"{source}, line {number}", missing(headers, columns)[0], headers)


def rows_under(
    header: Line, lines: Iterable[Line], prefix: str, too_many_cells: str, *, has_decimal_commas: bool = False
) -> Iterator[Row]:
    """`prefix` and a line's number say where a row is."""
    header_number, header_cells = header
    width = extent(header_cells)
    if width > MAX_COLUMNS:
        raise too_wide(f"{prefix} {header_number}")
    names, repeated = _names(header_cells[:width])
    for number, cells in lines:
        if number <= header_number or all(map(is_blank, cells)) or _repeats_header(cells, header_cells):
            continue
        where = f"{prefix} {number}"
        if extent(cells) > width:
            stray = next(text for text in _texts(cells[width:]) if text.strip())
            raise BadInput(f"{where}: {excerpt(stray)} is beyond the last header. {too_many_cells}")
        row = dict(zip(names, cells + [""] * (width - len(cells)), strict=False))
        for name in repeated:
            row[name] = Unreadable(_texts([row[name]])[0], "is the name of several columns. Rename one.")
        yield Row(row, where, has_decimal_commas=has_decimal_commas)


def extent(cells: Sequence[Any]) -> int:
    """The number of cells up to the last that is filled."""
    return next((index for index in range(len(cells), 0, -1) if not is_blank(cells[index - 1])), 0)


def usual_width(head: Sequence[Line]) -> int:
    widths = Counter(width for _, cells in head if (width := extent(cells)))
    return max(widths, key=lambda width: (widths[width] * (width > 1), width), default=0)


def _texts(cells: Sequence[Any]) -> list[str]:
    return [cell.shown if isinstance(cell, Unreadable) else as_text(cell) for cell in cells]


def _names(cells: Sequence[Any]) -> tuple[list[str], set[str]]:
    """A name of its own for every column, and the headers that stand more than once."""
    names: dict[str, None] = {}
    repeated = set()
    for position, header in enumerate(_texts(cells), 1):
        name = header if header.strip() else f"column {position}"
        if name in names:
            repeated.add(name)
        while name in names:
            name += f" ({position})"
        names[name] = None
    return list(names), repeated


def _repeats_header(cells: list[Any], header: list[Any]) -> bool:
    """As where two files were joined."""
    return len(cells) > 1 and cells[1:] == header[1:] and _texts(cells)[0].lstrip("\ufeff") == header[0]
