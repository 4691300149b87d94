"""The letters that name a question's options."""

from functools import cache
from itertools import islice, product
from string import ascii_uppercase

MOST_OPTIONS = 26 + 26 * 26


@cache
def option_letters(count: int) -> tuple[str, ...]:
    """A to Z and then AA, AB, ..., as a spreadsheet names its columns."""
    spellings = (letters for length in (1, 2, 3) for letters in product(ascii_uppercase, repeat=length))
    return tuple(map("".join, islice(spellings, count)))


def lettered(options: tuple[str, ...]) -> str:
    return "\n".join(map("{}. {}".format, option_letters(len(options)), options))
