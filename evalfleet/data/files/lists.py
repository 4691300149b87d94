"""A list that a CSV file or a spreadsheet keeps in one cell."""

import ast
import json
import re
import warnings
from typing import Any

from evalfleet.data.files.strict_json import check_whole_characters, decode
from evalfleet.errors import BadInput

_STARTS_LIKE_A_LIST = re.compile(r"""\[\s*["'{]""")
_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
# Item by item, since NumPy prints no commas and Python would join ['a' 'b'] into one string.
_PRINTED_STRINGS = re.compile(rf"\[\s*+(?:(?:{_STRING})\s*+,?\s*+)++\]")


def parse_list(cell: str, where: str) -> list[Any]:
    text = cell.strip()
    if text.startswith("["):
        items = _from_json(text, where)
        if items is None and _PRINTED_STRINGS.fullmatch(text):
            items = _from_printed_strings(text, where)
        if items is not None:
            return items
        if _STARTS_LIKE_A_LIST.match(text):
            raise BadInput(f'{where} is not a readable list. Write it as JSON: ["first", "second"].')
    return [line.strip() for line in text.split("\n") if line.strip()]


def _from_json(text: str, where: str) -> list[Any] | None:
    try:
        items, end = decode(text, 0, where)
    except json.JSONDecodeError:
        return None
    return list(items) if end == len(text) else None


def _from_printed_strings(text: str, where: str) -> list[Any] | None:
    try:
        with warnings.catch_warnings(action="error"):  # An unknown escape, as in hand-typed LaTeX.
            items = [ast.literal_eval(literal) for literal in re.findall(_STRING, text)]
    except (SyntaxError, ValueError):
        return None
    check_whole_characters(items, where)
    return items
