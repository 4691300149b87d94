"""The part of a response that replies to the question: not its thinking, nor what it runs on to."""

import re

from evalfleet.system.text import split_thinking
from judge.rules.json_answer import field_as_sentence
from judge.rules.languages import in_english
from judge.rules.numerals import TEXT_COMMAND

_COLOUR = re.compile(r"\x1b\[[\d;:?]*+[A-Za-z]|\x1b\(B|\\(?:033|x1[bB]|u001[bB]|e)\[[\d;]*+m")
# A server that hides special tokens leaves only the names of gpt-oss's channels.
_HIDDEN_CHANNELS = re.compile(
    r"\Aanalysis(?=[A-Z\d])(?!.*assistantfinal).*|\A.*(?:assistantfinal|\[BEGIN FINAL RESPONSE\])", re.DOTALL
)
# Tags that a prompt may ask for. A task's own code may want them, so only the graders drop them.
_SCRATCHPAD = re.compile(
    r"\A\s*+<\|?(scratch_?pad|analysis|reason|thoughts|think(?:ing)?(?=\|)|reflection|inner_monologue)\|?>"
    r"(?:(?!.*\1\|?>).*|.*<\W{1,2}\1\|?>(?=\s*+\S))|\A<\|channel\|>commentary.*",
    re.DOTALL | re.IGNORECASE,
)
_EMPHASIS = re.compile(r"[*_]{3,}")
_HTML_EMPHASIS = re.compile(r"<(b|strong|i|em|u)>([^<>\n]++)</\1>")
_BOX_TOKENS = {"<|begin_of_box|>": "\\boxed{", "<|end_of_box|>": "}"}
_SPECIAL_TOKEN = re.compile(r"<\|\w{1,30}\|>|</?response>")
_TYPESET_MARKER = re.compile(
    rf"(?:(?:{TEXT_COMMAND}|\\underline) ?\{{|\{{\\bf )([^{{}}]{{0,30}}?\banswer\b[^{{}}]{{0,60}})\}}",
    re.IGNORECASE,
)
_END_OF_TURN = re.compile(
    r"<\|(?:im_end|eot_id|end_?of_?text|separator|return)\|>|</s>|<end_of_turn>|\[END FINAL RESPONSE\]"
)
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
_AMOUNT = re.compile(r"[ *]*+\$?\d[^\n?？؟]{0,30}+(?:\n|$)")
_LAST_LINE = re.compile(r"####\s?[-$]*[\d.,]+\n")
_UNHEADED_QUESTION = re.compile(r"\s*+(?!Wait|Hmm|But|Is |Did )[^\n?]{20,}+\?")


def own_reply(response: str) -> str:
    """In one notation, whatever markup, language or tokens it came in."""
    if response.isdigit():
        return response
    text = in_english(_without_markup(_without_thinking(response))).strip()
    if "\\" in text and "answer" in text.lower():
        for _ in range(2):  # As in \text{\textbf{Answer:}}.
            text = _TYPESET_MARKER.sub(lambda command: command[1].replace("\\ ", " "), text)
    if (last := _LAST_LINE.search(text)) and _UNHEADED_QUESTION.match(text, last.end()):
        text = text[: last.end()]
    if any(map(text.__contains__, _HEADING_WORDS)):
        text = text[: _next_question(text)]
    return (field_as_sentence(text) if "{" in text else text).strip()


def _without_thinking(text: str) -> str:
    if "[" in text:
        text = _COLOUR.sub("", text)
    if "assistantfinal" in text or "[BEGIN" in text or text.startswith("analysis"):
        text = _HIDDEN_CHANNELS.sub("", text)
    if text.count("<") > 2 * text.count("<<") or "[" in text or "◁" in text or text.startswith("Here"):
        text = _END_OF_TURN.split(_SCRATCHPAD.sub("", split_thinking(text)[1], count=1), maxsplit=1)[0]
    return text


def _without_markup(text: str) -> str:
    if "<|" in text or "response>" in text:
        text = _SPECIAL_TOKEN.sub(lambda token: _BOX_TOKENS.get(token[0], ""), text)
    if "~~" in text:
        text = _STRUCK_OUT.sub("", text)
    if "</" in text:
        text = _HTML_EMPHASIS.sub(r"**\2**", text)
    if "***" in text or "_" in text:
        text = _EMPHASIS.sub(lambda run: "**" if "*" in run[0] else "__", text)
    return text.replace("\r\n", "\n")


def _next_question(text: str) -> int:
    """A model may also restate its question, or number its own sub-questions. Those end nothing."""
    headings = [heading for heading in _HEADING.finditer(text) if not _is_only_a_label(heading)]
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


def _is_only_a_label(heading: re.Match[str]) -> bool:
    """Inside JSON, or as `Exercise: 2 hours` in a list. `Question:` alone is how few-shot prompts go on."""
    if heading.string.startswith(("{", "```json")) and not heading[0].startswith("\n"):
        return True
    return not heading[0].endswith("Question:") and bool(_AMOUNT.match(heading.string, heading.end()))
