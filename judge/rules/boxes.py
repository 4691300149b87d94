r"""Finding `\boxed{...}` in text."""

import re
from typing import NamedTuple

_COMMAND = r"\\(?:boxed|fbox|framebox)"
_TOKEN = re.compile(
    rf"(?P<opening>{_COMMAND}\s*+\{{)"
    rf"|{_COMMAND} ++(?P<unbraced>[-\d\\](?:[^$\s\\]|\\[^)\]\s])*+)"
    r"|\\[{}]|[{}]"
)


class Box(NamedTuple):
    start: int
    end: int
    content: str
    closed: bool = True


def find_boxes(text: str) -> list[Box]:
    """The outermost boxes in order. Empty ones echo the prompt and are left out. The last may be cut off."""
    if "box" not in text:
        return []
    spans: list[tuple[int, int, slice]] = []
    unclosed: list[re.Match[str]] = []
    for token in _TOKEN.finditer(text):
        if token["unbraced"]:
            spans.append((token.start(), token.end(), slice(*token.span("unbraced"))))
        elif token["opening"] or token[0] == "{":
            unclosed.append(token)
        elif token[0] == "}" and unclosed and (opening := unclosed.pop())["opening"]:
            while spans and spans[-1][0] > opening.start():
                spans.pop()
            spans.append((opening.start(), token.end(), slice(opening.end(), token.start())))
    boxes = [Box(start, end, content) for start, end, inside in spans if (content := text[inside].strip())]
    cut = next((token for token in reversed(unclosed) if token["opening"]), None)
    if cut and (not boxes or cut.start() > boxes[-1].start):
        boxes.append(Box(cut.start(), len(text), text[cut.end() :].strip(), closed=False))
    return boxes


def last_box(text: str) -> str | None:
    """What the last box holds. None if there is no box, or the last one is cut off."""
    boxes = find_boxes(text)
    return boxes[-1].content if boxes and boxes[-1].closed else None
