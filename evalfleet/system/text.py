"""Cutting up and displaying what a model wrote."""

import re
from collections.abc import Iterable

_TAG = r"(?:\w{1,12}[:|]|longcat_)?(?:think(?:ing|_fast(?:er)?)?|thought|reasoning|思考)(?::\w{1,30})?"
_THINKING = {
    f"<{_TAG}>": f"</{_TAG}>",
    r"\[THINK\]": r"\[/THINK\]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    r"<\|open\|>think<\|sep\|>": r"<\|close\|>think<\|sep\|>",
    r"<\|(?:begin_of_thought|start_thinking)\|>": r"<\|(?:end_of_thought|end_thinking)\|>",
    r"<\|inner_prefix\|>": r"<\|inner_suffix\|>",  # Apertus
    r"<\|plamo:begin_think:plamo\|>": r"<\|plamo:end_think:plamo\|>",
    r"<\|channel>thought": r"<channel\|>",  # Gemma
    r"<\|channel\|>analysis<\|message\|>": (  # gpt-oss
        r"<(?:\|end\|><\|start\|>assistant<)?\|channel\|>final(?: ?<\|constrain\|>\w+)?<\|message\|>"
    ),
    r" to=self<\|message\|>": r"(?:<\|eom\|><\|start\|>assistant)? to=user<\|message\|>",  # Muse
    r"<\|content_thinking\|>": r"(?:<\|end_message\|><\|message_model\|>)?<\|content_text\|>",  # Inkling
}
_OPENING = re.compile("|".join(_THINKING), re.IGNORECASE)
_CLOSING = re.compile("|".join(_THINKING.values()), re.IGNORECASE)
# Granite uses plain words, which count only at the very start.
_SPELLED_OUT = re.compile(
    r"\s*+Here(?: is|'s) my thought process:(.*?)(?:Here(?: is|'s) my response:\s*+(.*)|\Z)", re.DOTALL
)
_AROUND_THE_ANSWER = re.compile(r"<\|(?:open|close)\|>(?:response|message)<\|sep\|>")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def split_thinking(text: str, *, opened: bool = False, cut_off: bool = False) -> tuple[str, str]:
    """Returns (thinking, answer).

    A chat template may write the opening tag itself (`opened`), so a closing tag alone ends a block.
    A block that is never closed was cut off, and holds no answer.
    """
    # Other models may begin a whole answer with the same words.
    if (spelled_out := _SPELLED_OUT.match(text)) and (cut_off or spelled_out[2] is not None):
        return spelled_out[1].strip(), spelled_out[2] or ""
    closings = list(_CLOSING.finditer(text))
    if closings:
        thinking, answer = text[: closings[-1].start()], text[closings[-1].end() :].lstrip()
        # A model that is asked for its reasoning may give it after the answer.
        if not answer and not opened and (opening := _OPENING.search(thinking)):
            thinking, answer = thinking[opening.end() :], thinking[: opening.start()].strip()
    elif opened:
        thinking, answer = text, ""
    else:
        thinking, answer = "", text
    if unclosed := _OPENING.search(answer):
        thinking, answer = thinking + answer[unclosed.end() :], answer[: unclosed.start()]
    return _OPENING.sub("", thinking).strip(), _AROUND_THE_ANSWER.sub("", answer)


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
