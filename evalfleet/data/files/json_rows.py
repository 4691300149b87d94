"""JSON Lines, which is streamed, and JSON documents, in the shapes that tools give a table."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from json import JSONDecodeError
from typing import Any, TypeAlias

from evalfleet.data.files.encoding import TextFile
from evalfleet.data.files.limits import MAX_ROW_CHARACTERS, MAX_WHOLE_BYTES, too_large, too_long
from evalfleet.data.files.names import Columns, missing
from evalfleet.data.files.row import Row
from evalfleet.data.files.strict_json import decode
from evalfleet.data.files.values import as_text, characters, excerpt, is_blank
from evalfleet.errors import BadInput

Placed: TypeAlias = tuple[Any, str]
"""A value and where it is."""

# Joining files leaves their byte-order marks in the middle, and DOS ends one with Ctrl-Z.
_PADDING = " \t\n\ufeff\xa0\x1a"
_GAP = re.compile(f"[{_PADDING}]*")
_SPANS_LINES = re.compile(rf"[{_PADDING}]*(\[|\{{(.*([\[{{]|[^}}\n],))?[ \t]*\n)")


def read_json(text: TextFile, columns: Columns, *, is_document: bool) -> Iterator[Row]:
    is_document = is_document or bool(_SPANS_LINES.match(text.read(4096)))
    values = _in_document(text) if is_document else _on_lines(text)
    first = list(islice(values, 2))
    inner = _rows_within(first[0][0], columns) if len(first) == 1 else None
    if inner is not None:
        first = [(value, f"{text.source}, item {number}") for number, value in enumerate(inner, 1)]
    for value, where in chain(first, values):
        if is_document and characters(value) > MAX_ROW_CHARACTERS:
            raise too_long(where)
        if type(value) is not dict:
            raise BadInput(f'{where}: expected an object, {{"name": ...}}, not {excerpt(as_text(value))}.')
        if not all(map(is_blank, value.values())):
            yield Row(value, where)


def _on_lines(text: TextFile) -> Iterator[Placed]:
    for number, line in enumerate(text.lines(), 1):
        start = 0 if line[0] == "{" else _skip(line, 0)
        if start == len(line):
            continue
        where = f"{text.source}, line {number}"
        try:
            value, end = decode(line, start, where)
            if line[end:].strip(_PADDING + ","):
                raise JSONDecodeError("More follows the end of the row", line, end)
        except JSONDecodeError as error:
            raise _invalid(where, error) from None
        yield value, where


def _in_document(file: TextFile) -> Iterator[Placed]:
    """Values one after another, with each array taken apart so that an item is known by its line."""
    text = file.read(MAX_WHOLE_BYTES + 1)
    if len(text) > MAX_WHOLE_BYTES:
        raise too_large(file.source)
    on_one_line = text.startswith("[") and text.find("\n", 0, -1) < 0
    position, counted, line, item, in_array = _skip(text, 0), 0, 1, 0, False
    try:
        while position < len(text):
            if text[position] == ("]" if in_array else "["):
                position, in_array = _skip(text, position + 1), not in_array
                continue
            line, counted, item = line + text.count("\n", counted, position), position, item + 1
            where = f"{file.source}, line {line}" + (f", item {item}" if on_one_line else "")
            value, end = decode(text, position, where)
            yield value, where
            position = _skip(text, end)
            if text.startswith(",", position):
                position = _skip(text, position + 1)
        if in_array:
            raise JSONDecodeError("The list is never closed", text, len(text.rstrip()))
    except JSONDecodeError as error:
        raise _invalid(f"{file.source}, line {error.lineno}", error) from None


def _rows_within(document: Any, columns: Columns) -> list[Any] | None:
    """The rows of a file that is a single object. None if that object is itself the only row."""
    if not isinstance(document, dict) or not document:
        return None
    members = list(document.values())
    if columns and not missing(document, columns):
        return _from_columns(document)
    tables = [member for member in members if _is_table(member, columns)]
    if len(tables) > 1:
        return None
    if tables:
        return list(tables[0])
    return members if columns and _is_table(members, columns) else _from_columns(document)


def _is_table(value: Any, columns: Columns) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return any(isinstance(row, dict) and not missing(row, columns) for row in value)


def _from_columns(document: dict[str, Any]) -> list[Any] | None:
    """{"question": {"0": ...}}, as pandas writes by default, or {"question": [...]}."""
    columns = [dict(enumerate(cells)) if isinstance(cells, list) else cells for cells in document.values()]
    if not all(isinstance(cells, dict) and cells.keys() == columns[0].keys() for cells in columns):
        return None
    return [{name: cells[key] for name, cells in zip(document, columns, strict=True)} for key in columns[0]]


def _skip(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _invalid(where: str, error: JSONDecodeError) -> BadInput:
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    rest = error.doc[error.pos : error.pos + 41].split("\n")[0]
    place = f"at {excerpt(rest)}" if rest else "at the end of the line, which may be cut short"
    cure = " Write a backslash as two." if "escape" in cause else ""
    return BadInput(f"{where}: not valid JSON. {cause} {place}.{cure}")
