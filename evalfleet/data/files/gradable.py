"""Leaving out the few rows of a file that cannot be graded, and saying so."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from evalfleet.data.files.row import Row, Ungradable

T = TypeVar("T")


def attempt(read: Callable[[Row], T], row: Row) -> T | Ungradable:
    try:
        return read(row)
    except Ungradable as problem:
        return problem


def gradable(results: Mapping[int, T | Ungradable], notes: list[str]) -> dict[int, T]:
    """Where most rows fail, the file is being misread, and is refused."""
    problems = [result for _, result in sorted(results.items()) if isinstance(result, Ungradable)]
    if 2 * len(problems) > len(results):
        raise problems[0]
    if problems:
        notes.append(
            f"{len(problems)} of {len(results)} rows cannot be graded, and are left out. "
            f"The first: {problems[0]}"
        )
    return {index: result for index, result in results.items() if not isinstance(result, Ungradable)}
