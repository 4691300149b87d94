"""Decoding JSON without its silent losses: a number's spelling, and a repeated key's first value."""

import json
import re
from collections import Counter
from typing import Any

from evalfleet.data.files.limits import MAX_NESTING, too_deep
from evalfleet.data.files.values import TypedNumber, as_json, excerpt, nests_too_deep, typed_number
from evalfleet.errors import BadInput

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class _RepeatedKey(Exception):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise _RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return members


def _constant(typed: str) -> TypedNumber | None:
    # NaN is how Python writes pandas' missing values.
    return None if typed == "NaN" else typed_number(typed)


_decode = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=typed_number, parse_constant=_constant
).raw_decode


def decode(text: str, start: int, where: str) -> tuple[Any, int]:
    """The value at `start`, and where it ends. A syntax error is left to the caller, who knows the line."""
    try:
        value, end = _decode(text, start)
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise too_deep(where) from None
    except _RepeatedKey as key:
        raise BadInput(f"{where}: the key {excerpt(str(key))} is given twice. Remove one.") from None
    except ValueError:
        raise BadInput(f"{where}: a number has thousands of digits. Put it in quotes.") from None
    if text.count("[", start, end) + text.count("{", start, end) > MAX_NESTING and nests_too_deep(value):
        raise too_deep(where)
    if _SURROGATE_ESCAPE.search(text, start, end):
        check_whole_characters(value, where)
    return value, end


def check_whole_characters(value: Any, where: str) -> None:
    """Half a surrogate pair can be neither sent to a model nor stored."""
    try:
        json.dumps(as_json(value), ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise BadInput(f"{where}: {half} is half of a character. Complete it or remove it.") from None
