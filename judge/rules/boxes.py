r"""Finding `\boxed{...}` in text."""

import re
from dataclasses import dataclass

_OPENING = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-zA-Z])[ \t]*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_UNBRACED = re.compile(r"[^$\n\\]*(?:\\[^)\]][^$\n\\]*)*")


@dataclass(slots=True)
class Box:
    start: int
    end: int
    content: str | None
    """None when the text ends inside the box."""


def find_boxes(text: str) -> list[Box]:
    """The outermost boxes, in order."""
    boxes: list[Box] = []
    while opening := _OPENING.search(text, boxes[-1].end if boxes else 0):
        at = opening.end()
        if not text.startswith("{", at):
            rest = _UNBRACED.match(text, at)
            assert rest
            boxes.append(Box(opening.start(), rest.end(), rest[0].strip().rstrip(".") or None))
        elif (closing := closing_brace(text, at)) is None:
            boxes.append(Box(opening.start(), len(text), None))
        else:
            boxes.append(Box(opening.start(), closing + 1, text[at + 1 : closing].strip()))
    return boxes


def last_box(text: str) -> str | None:
    """What the last box holds. None if there is no box, or the last one is empty or cut off."""
    boxes = find_boxes(text)
    return (boxes[-1].content or None) if boxes else None


def closing_brace(text: str, opening: int) -> int | None:
    depth = 0
    for token in _BRACE.finditer(text, opening):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            return token.start()
    return None
