"""Cutting up and displaying what a model wrote."""

import re
from collections.abc import Iterable

_OPENING = re.compile(r"<(?:think|thinking|reasoning)>|\[THINK\]", re.IGNORECASE)
_CLOSING = re.compile(r"</(?:think|thinking|reasoning)>|\[/THINK\]", re.IGNORECASE)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def split_thinking(text: str, *, opened: bool = False) -> tuple[str, str]:
    """Returns (thinking, answer).

    A chat template may write the opening tag itself (`opened`), so a closing tag alone ends a block.
    A block that is never closed was cut off, and holds no answer.
    """
    closings = list(_CLOSING.finditer(text))
    if closings:
        thinking, answer = text[: closings[-1].start()], text[closings[-1].end() :].lstrip()
    elif opened:
        thinking, answer = text, ""
    else:
        thinking, answer = "", text
    if unclosed := _OPENING.search(answer):
        thinking, answer = thinking + answer[unclosed.end() :], answer[: unclosed.start()]
    return _OPENING.sub("", thinking).strip(), answer


def opens_thinking(rendered_prompt: str) -> bool:
    """Whether a chat template left the model inside a thinking block."""
    tags = list(_OPENING.finditer(rendered_prompt))
    return bool(tags) and not rendered_prompt[tags[-1].end() :].strip()


def cut_at_stop(text: str, stops: Iterable[str]) -> str:
    """The text before the earliest stop string."""
    return text[: min((at for stop in stops if (at := text.find(stop)) >= 0), default=len(text))]


def printable(text: str) -> str:
    """Spells out control characters, so that text cannot drive the terminal that shows it."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
