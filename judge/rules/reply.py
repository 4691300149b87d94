"""The part of a response that replies to the question: not its thinking, nor what it runs on to."""

import re

from evalfleet.text import split_thinking

_END_OF_TURN = re.compile(r"<\|(?:im_end|eot_id|end_?of_?text|separator|return)\|>|</s>|<end_of_turn>")
_NEXT_QUESTION = re.compile(
    r"(?:[\n.]| (?<=[\d}$] )(?=Question:))[ \t#*\[]{0,8}+(?:(?:New|Next|Another) )?"
    r"(?:[Qq]uestion|QUESTION|Q|Problem|Exercise|User|Human)(?P<numbered> ?\d{1,3})?(?:\*{0,2}:|\])"
)
_STRUCK_OUT = re.compile(r"(?<!\S)~~[^~\s][^~\n]*+~~ ?")
_ANSWERED = re.compile(r"\\boxed\{[^}]|#### ?[-$\d]|answer(?: is|\**:)", re.IGNORECASE)
_PREAMBLE = re.compile(r"\s*+(?:$|#|(?:let'?s|let me|sure|okay|here|we|to solve|i will|i'll)\b\D*+$)", re.I)


def own_reply(response: str) -> str:
    text = split_thinking(response)[1] if "<" in response or "[" in response else response
    if end := _END_OF_TURN.search(text):
        text = text[: end.start()]
    if "~~" in text:
        text = _STRUCK_OUT.sub("", text)
    return _before_next_question(text.replace("\r\n", "\n").strip())


def _before_next_question(text: str) -> str:
    """A model may also restate its question, or number its own sub-questions. Those end nothing."""
    headings = list(_NEXT_QUESTION.finditer(text))
    if not headings:
        return text
    first = headings[0]
    if not first["numbered"] and not _PREAMBLE.match(text, 0, first.start()):
        return text[: first.start()].rstrip()
    answered = _ANSWERED.search(text)
    later = (heading for heading in headings if answered and heading.start() > answered.start())
    return text[: next((heading.start() for heading in later), len(text))].rstrip()
