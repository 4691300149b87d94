r"""A prompt with `{column}` placeholders. Plain substitution: nothing in it is evaluated.

Braces that follow a LaTeX command are LaTeX's, so `\boxed{answer}` never gives the answer away.
"""

import re
from collections.abc import Callable

from evalfleet.errors import BadInput

MAX_PLACEHOLDERS = 100

_NAME = r"[^\W\d][\w .-]*+"
_GROUP = r"\{(?:[^{}]|\{[^{}]*+\})*+\}"
_PART = re.compile(
    rf"(?:\\[a-zA-Z]++|[_^])(?:{_GROUP})++|\{{(?P<escaped>\{{{_NAME}\}})\}}|\{{(?P<name>{_NAME})\}}"
)


def placeholders(template: str) -> list[str]:
    names = [part["name"] for part in _PART.finditer(template) if part["name"]]
    if len(names) > MAX_PLACEHOLDERS:
        raise BadInput(f"The prompt template has more than the limit of {MAX_PLACEHOLDERS} placeholders.")
    return names


def fill(template: str, value_of: Callable[[str], str]) -> str:
    return _PART.sub(
        lambda part: value_of(part["name"]) if part["name"] else part["escaped"] or part[0], template
    )


def with_line_breaks(typed: str) -> str:
    r"""A shell leaves `\n` as two characters. Before a small letter it is LaTeX, as in `\neq`."""
    return re.sub(r"(?<!\\)\\n(?![a-z])", "\n", typed)
