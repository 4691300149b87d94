"""What was typed into a spreadsheet's cell, from the value and the format that it was stored as."""

import datetime
import re
from decimal import Decimal
from fractions import Fraction
from typing import Any

from evalfleet.data.files.values import Unreadable, as_text, typed_number

_ESCAPED_CONTROL = re.compile("_x(00[01][0-9A-F])_")
_PADDED = re.compile(r"(0+)(?:\.(0+))?")
_FORMAT_LITERALS = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]|_.')


def cell_value(cell: Any) -> Any:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return Unreadable(value, f"holds the spreadsheet error {value}. Correct the cell.")
    if isinstance(value, str):
        text = _ESCAPED_CONTROL.sub(lambda escape: chr(int(escape[1], 16)), value)
        return text.replace("\r\n", "\n")
    if isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return _number(value, _FORMAT_LITERALS.sub("", cell.number_format).split(";")[0])
    return _date(value, cell.number_format)


def _number(value: float, number_format: str) -> float:
    if isinstance(value, float):
        # A spreadsheet keeps 15 digits. Any more are the noise of binary arithmetic.
        value = float(f"{value:.15g}")
    if "%" in number_format:
        return typed_number(f"{Decimal(as_text(value)).scaleb(2):f}%", value)
    if "?/" in number_format:
        return _fraction(value, mixed=" " in number_format.strip())
    if padded := _PADDED.fullmatch(number_format):
        whole, _, decimals = as_text(abs(value)).partition(".")
        decimals = decimals.ljust(len(padded[2] or ""), "0")
        typed = "-" * (value < 0) + whole.zfill(len(padded[1])) + (f".{decimals}" if decimals else "")
        return value if typed == as_text(value) else typed_number(typed, value)
    return value


def _fraction(value: float, *, mixed: bool) -> float:
    fraction = Fraction(abs(value)).limit_denominator(9999)
    if fraction.denominator == 1 or abs(fraction - abs(value)) > 1e-12:
        return value
    whole, part = divmod(fraction, 1)
    return typed_number("-" * (value < 0) + (f"{whole} {part}" if mixed and whole else str(fraction)), value)


def _date(value: Any, number_format: str) -> str | Unreadable:
    at_midnight = isinstance(value, datetime.datetime) and value.time() == datetime.time()
    shown = str(value.date() if at_midnight else value)
    if number_format.lower().replace("\\", "").startswith("yyyy-mm-dd"):
        return shown
    return Unreadable(
        shown,
        f"is stored as the date or time {shown}, which is what a spreadsheet makes of 1/2 or 3:4. "
        "Format the column as Text and type the value again.",
    )
