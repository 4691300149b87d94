"""CSV and TSV. Every cell is text, as it was typed."""

import csv
import re
import statistics
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from evalfleet.data.files.encoding import TextFile
from evalfleet.data.files.limits import HEADER_WITHIN_ROWS, MAX_COLUMNS, MAX_ROW_CHARACTERS, too_long
from evalfleet.data.files.names import Columns, missing
from evalfleet.data.files.row import Row
from evalfleet.data.files.table import Line, extent, find_header, header_not_found, rows_under, usual_width
from evalfleet.errors import BadInput

_DELIMITERS = "\t,;|"
_LINES_IN_HEAD = 10_000
_DECIMAL = (
    r"-?\d{1,20}(?:\.\d{3}(?=[.,]))*(?P<mark>[.,])(?:\d\d?|\d{4,20}|(?<=\b0.)\d{3})(?: ?[^\W\d]{1,5}| ?[%€])?"
)
_DECLARED_DELIMITER = re.compile(r'"?sep=([^"\n])"?[,;\t]*\n', re.IGNORECASE)


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    quoted: bool = True
    spaced: bool = False
    """A space follows each delimiter, as people type."""


def read_csv(text: TextFile, columns: Columns, usual_delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    declared = _DECLARED_DELIMITER.match(text.read(100))
    delimiters = declared[1] if declared else dict.fromkeys(usual_delimiter + _DELIMITERS)
    heads = {delimiter: _head(text, _Dialect(delimiter))[bool(declared) :] for delimiter in delimiters}
    delimiter = max(heads, key=lambda delimiter: _fit(heads[delimiter], columns))
    header = find_header(heads[delimiter], columns)
    if header is None:
        raise header_not_found(text.source, heads[delimiter], columns)
    table = [cells for number, cells in heads[delimiter] if number >= header[0]]
    commas = _has_decimal_commas(text, delimiter)
    lines = _lines(text, _dialect(text, delimiter, header, table), skip=header[0] - 1)
    prefix = f"{text.source}, line"
    cure = f"Put quotes around a value that holds {delimiter!r}, or give the column a name."
    yield from rows_under(
        next(lines), _unshifted(lines, table, prefix, cure), prefix, cure, has_decimal_commas=commas
    )


def _has_decimal_commas(text: TextFile, delimiter: str) -> bool:
    """Whether numbers such as 2,5 are as common as 2.5: as whole cells or, between semicolons, anywhere."""
    cell = re.escape(delimiter) + r"\n"
    for edge in [cell, cell + " ?"] if delimiter == ";" else [cell]:
        number = re.compile(rf'(?<![^{edge}])("?) ?{_DECIMAL}\1(?![^{edge}])')
        found = (each for line in text.lines() for each in number.finditer(line))
        marks = Counter(each["mark"] for each in found if each[1] or each["mark"] != delimiter)
        if marks[","] >= max(1, marks["."]):
            return True
    return False


def _unshifted(lines: Iterator[Line], table: list[list[str]], prefix: str, cure: str) -> Iterator[Line]:
    """Where the last column is often empty, an unquoted 1,234 spills into it and not beyond the header."""
    header, *rows = table
    last_is_optional = any(extent(cells) < extent(header) for cells in rows)
    usual_count = max(len(header), statistics.median_low(map(len, rows or [header])))
    for number, cells in lines:
        if last_is_optional and len(cells) > usual_count and extent(cells) == extent(header):
            raise BadInput(
                f"{prefix} {number}: has {len(cells)} cells, and others have {usual_count}. {cure}"
            )
        yield number, cells


def _head(text: TextFile, dialect: _Dialect) -> list[Line]:
    """Read leniently: the delimiter may be the wrong one, and a title need not be valid CSV."""
    head = []
    with suppress(csv.Error):
        reader = csv.reader(islice(text.lines(), _LINES_IN_HEAD), delimiter=dialect.delimiter)
        start = 1
        for cells in reader:
            del cells[MAX_COLUMNS + 1 :]
            if extent(cells):
                head.append((start, cells))
            if len(head) == HEADER_WITHIN_ROWS:
                break
            start = reader.line_num + 1
    return head


def _fit(head: list[Line], columns: Columns) -> tuple[int, bool, int]:
    """How well a delimiter explains the first lines."""
    absent = min((len(missing(cells, columns)) for _, cells in head), default=len(columns))
    header = find_header(head, columns)
    width = extent(header[1]) if header else usual_width(head)
    return -absent, width > 1, sum(extent(cells) == width for _, cells in head)


def _dialect(text: TextFile, delimiter: str, header: Line, table: list[list[str]]) -> _Dialect:
    spaced = len(header[1]) > 1 and all(cell[:1] == " " for cell in header[1][1:])
    spaced = spaced and all(cells[-1][:1] in (" ", "") for cells in table)
    dialect = _Dialect(delimiter, spaced=spaced)
    if delimiter != "\t":
        return dialect
    # Spreadsheets quote TSV like CSV. Scripts join cells with tabs, and then a quote is just a character.
    try:
        for _ in _lines(text, dialect, skip=header[0] - 1):
            pass
    except BadInput:
        unquoted = replace(dialect, quoted=False)
        lines = _lines(text, unquoted, skip=header[0] - 1)
        if all(len(cells) == len(header[1]) for _, cells in lines if extent(cells)):
            return unquoted
    return dialect


def _lines(text: TextFile, dialect: _Dialect, skip: int) -> Iterator[Line]:
    start, size = skip + 1, 0

    def within_limit() -> Iterator[str]:
        nonlocal size
        for line in islice(text.lines(), skip, None):
            size += len(line)
            if size > MAX_ROW_CHARACTERS:
                raise too_long(f"{text.source}, line {start}")
            if line != "\x1a":  # DOS ends a file with Ctrl-Z.
                yield line

    reader = csv.reader(
        within_limit(),
        delimiter=dialect.delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=dialect.spaced,
        strict=True,
    )
    try:
        for cells in reader:
            yield start, cells
            start, size = skip + reader.line_num + 1, 0
    except csv.Error:
        raise BadInput(
            f"{text.source}, line {start}: a quoted value is never closed, or goes on after its closing "
            'quote. Put quotes around the whole value, and write each quote inside it as "".'
        ) from None
