"""The part of a response that replies to the question: not its thinking, nor what it runs on to."""

import re

from evalfleet.system.text import split_thinking

_FINAL_CHANNEL = re.compile(r"<\|channel\|>final<\|message\|>|assistantfinal")
_END_OF_TURN = re.compile(r"<\|(?:im_end|eot_id|end_?of_?text|separator|return)\|>|</s>|<end_of_turn>")
_STRUCK_OUT = re.compile(r"(?<!\S)~~[^~\s][^~\n]*+~~ ?")
_HEADING_WORDS = ("uestion", "QUESTION", "Q", "Problem", "Exercise", "User", "Human")
_HEADING = re.compile(
    r"(?:^|[\n.]| (?<=[\d}$] )(?=Question:))[ \t#*\[]{0,8}+(?:(?:New|Next|Another) )?"
    r"(?:[Qq]uestion|QUESTION|Q|Problem|Exercise|User|Human) ?(?P<number>\d{1,3})?(?:\*{0,2}:|\]|(?<!Q)\n)"
)
_ANSWERED = re.compile(r"\\boxed\{[^}]|#### ?[-$\d]|answer(?: is|\**:)", re.IGNORECASE)
_PREAMBLE = re.compile(
    r"#|\**given\b|[^\d\n]*\b(?:given|know|information)\b[^\d\n]*:\**\n"
    r"|(?:let'?s|let me|sure|okay|here|to solve|i will|i'll)\b\D*+$",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"[ *]*+\$?\d[^\n?]{0,30}+(?:\n|$)")
_LAST_LINE = re.compile(r"####\s?[-$]*[\d.,]+\n")
_UNHEADED_QUESTION = re.compile(r"\s*+(?!Wait|Hmm|But|Is |Did )[^\n?]{20,}+\?")


def own_reply(response: str) -> str:
    text = response
    if "final" in text:
        text = _FINAL_CHANNEL.split(text)[-1]
    if "<" in text.replace("<<", "") or "[" in text:
        text = _END_OF_TURN.split(split_thinking(text)[1], maxsplit=1)[0]
    if "~~" in text:
        text = _STRUCK_OUT.sub("", text)
    text = text.replace("\r\n", "\n").strip()
    if (last := _LAST_LINE.search(text)) and _UNHEADED_QUESTION.match(text, last.end()):
        text = text[: last.end()]
    if any(word in text for word in _HEADING_WORDS):
        text = text[: _next_question(text)]
    return text.rstrip()


def _next_question(text: str) -> int:
    """A model may also restate its question, or number its own sub-questions. Those end nothing."""
    headings = [heading for heading in _HEADING.finditer(text) if not _labels_an_amount(heading)]
    if not headings:
        return len(text)
    first = headings[0]
    # A model that boxes its answers has not answered before its first box.
    is_own = first["number"] == "1" or _PREAMBLE.match(text, 0, first.start()) or "\\boxed{" in text
    if first.start() and not is_own:
        return first.start()
    answered = _ANSWERED.search(text)
    later = (heading.start() for heading in headings if answered and heading.start() > answered.start())
    return next(later, len(text))


def _labels_an_amount(heading: re.Match[str]) -> bool:
    """Such as `Exercise: 2 hours` in a list. `Question:` alone is how few-shot prompts go on."""
    return not heading[0].endswith("Question:") and bool(_AMOUNT.match(heading.string, heading.end()))
