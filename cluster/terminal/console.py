"""Messages to the person at the terminal. Standard output is kept for results."""

import sys

from evalfleet.system.text import printable


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)
