"""Column names, which match whatever their case, spaces, hyphens and underscores."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TypeAlias

from evalfleet.data.files.values import excerpt
from evalfleet.errors import BadInput

Columns: TypeAlias = Sequence[str | tuple[str, ...]]
"""Required columns. A tuple is one column that goes by any of several names."""

_LONGEST_NAME = 1000
_IGNORED = re.compile(r"[\s_\-\u2010-\u2015\u200b\ufeff]+")


class MissingColumn(BadInput):
    """For a caller that has a flag to name the column with."""


def fold(name: str) -> str:
    return _IGNORED.sub("", unicodedata.normalize("NFKC", name)).casefold()


@lru_cache(maxsize=256)
def matching(headers: tuple[str, ...], name: str) -> tuple[str, ...]:
    """The headers that `name` could mean. The exact spelling settles it."""
    if name in headers:
        return (name,)
    folded = fold(name)
    return tuple(header for header in headers if fold(header) == folded)


def missing(headers: Iterable[str], columns: Columns) -> list[tuple[str, ...]]:
    present = {fold(header) for header in headers if len(header) < _LONGEST_NAME}
    wanted = [(column,) if isinstance(column, str) else column for column in columns]
    return [names for names in wanted if present.isdisjoint(map(fold, names))]


def no_such_column(where: str, names: Sequence[str], headers: Sequence[str]) -> MissingColumn:
    found = ", ".join(map(excerpt, headers[:20])) + (", ..." if len(headers) > 20 else "")
    wanted = " or ".join(map(repr, names[:3])) + (", or another usual name" if len(names) > 3 else "")
    return MissingColumn(f"{where}: no column {wanted}. Found: {found or 'none'}.")
