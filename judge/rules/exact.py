"""The `exact` grader: the answer is the reference's text, apart from case, spacing and wrapping."""

import re
import unicodedata
from functools import partial

from evalfleet.grading import Answer, Verdict
from judge.rules.claims import (
    LONGEST_ANSWER,
    NO_TITLE,
    SECOND_THOUGHT,
    Claim,
    final_answer,
    without_explanation,
)
from judge.rules.numerals import TEXT_COMMAND
from judge.rules.reply import own_reply
from judge.rules.rule import Rule

_TYPOGRAPHY = str.maketrans("‘’“”«»「」−–。", '\'\'""""""--.', "\u200b\ufeff")
_TEXT = re.compile(rf"{TEXT_COMMAND}\{{([^{{}}]*)\}}")
_WRAPPED = re.compile(r"([*`$\"'])(.+)\1|\\\((.+)\\\)|(.*[^.\d!])[.!]|(.*\d)\.|([^*]+)\*\*")
_BEFORE_A_SENTENCE = re.compile(
    rf"(?:\n|(?<!\b[A-Z]){NO_TITLE}[.!]\** )\s*+"
    r"(?=[-#*(]*+ ?(?:[A-Z]\S*+(?: \S++){0,5}? [a-z]++ \S|[A-Z]\S*+ \S++ [^\n]*[.!]"
    r"|(?i:explanation|reason)|[^\x00-\u03ff]{6}))"
    r"|。(?=\S)|\n\s*+(?=(?:it|this|that|the|because|since) (?:\S++ ){2})"
    r"|\n\n(?=---|[^\n]{0,40}? (?:[a-z]{2}|\d))|(?<=[A-Z])\. (?=(?:It|This|The) [a-z])"
    r"|(?=,? because |, since | [—–] (?:it|this|that|they|which) )"
)
_UNSURE = re.compile(
    r"\W*+(?:or|and|but|however|no\W\s|not (?:really|quite)"
    r"|(?P<denial>(?:(?:that|this|it) )?is(?:n't| not)))\b"
    r"|.*\b(?:maybe|perhaps|possibly|alternatively|(?:could|might|may) (?:also )?be|not sure)\b"
)
_MOST_WRAPPINGS = 8


class ExactRule(Rule[str]):
    unreadable = "it is empty"

    def read_reference(self, answer: Answer) -> str | None:
        is_worked = "####" in answer.reference or "\\boxed" in answer.reference
        return _read(answer.reference) if is_worked else bare_text(answer.reference) or None

    async def check(self, answer: Answer, reference: str) -> Verdict:
        # The reference itself may look like a marker or a new question, so the whole text goes first.
        prediction = (
            reference if bare_text(answer.response) == reference else _read(answer.response, reference)
        )
        return Verdict(prediction == reference, prediction)


def bare_text(text: str, *, keep_case: bool = False) -> str:
    """Lower case and single spaces, without the quotes, emphasis or full stop around it."""
    text = _TEXT.sub(r"\1", text)
    words = (text if keep_case else text.casefold()).translate(_TYPOGRAPHY).split()
    if not text.isascii():
        # Normalizing takes quadratic time on a run of combining marks.
        words = [word if len(word) > LONGEST_ANSWER else unicodedata.normalize("NFC", word) for word in words]
    text = " ".join(words)
    for _ in range(_MOST_WRAPPINGS):
        if not (wrapped := _WRAPPED.fullmatch(text)):
            break
        text = wrapped[wrapped.lastindex or 0].strip()
    return text


def _read(text: str, reference: str | None = None) -> str | None:
    def unstated(prose: str) -> str:
        opening = _opening(prose)
        return bare_text(prose if opening != prose and bare_text(prose) == reference else opening)

    return final_answer(own_reply(text), partial(_stated, reference), unstated) or None


def _opening(prose: str) -> str:
    """What stands before an explanation in whole sentences, unless that takes it back."""
    start = _BEFORE_A_SENTENCE.search(prose[: 2 * LONGEST_ANSWER])
    rest = prose[start.end() :].lower() if start else ""
    if not start or SECOND_THOUGHT.search(rest[:25]):
        return prose
    opening, unsure = prose[: start.end()].lstrip("# "), _UNSURE.match(rest)
    return prose if unsure and not (unsure["denial"] and bare_text(opening) in ("no", "false")) else opening


def _stated(reference: str | None, claim: Claim) -> str | None:
    text = claim.text
    if not claim.boxed and bare_text(text) != reference:
        if re.match(r"(?:based on|(?:confirm|support|deriv|explain)ed (?:by|from|in)) ", text):
            return None
        text = without_explanation(text) if re.search(r"\b(?:because|since)\b", text) else text
    return bare_text(text if "\\[" in text else text.removesuffix("\\]")) or None
