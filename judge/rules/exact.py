"""The `exact` grader: the answer is the reference's text, apart from case, spacing and wrapping."""

import re
import unicodedata

from evalfleet.grading import Answer, Verdict
from judge.rules.claims import LONGEST_ANSWER, Claim, final_answer, without_explanation
from judge.rules.numerals import TEXT_COMMAND
from judge.rules.reply import own_reply
from judge.rules.rule import Rule

_TYPOGRAPHY = str.maketrans("‘’“”−–。", "''\"\"--.", "\u200b\ufeff")
_TEXT = re.compile(rf"{TEXT_COMMAND}\{{([^{{}}]*)\}}")
_WRAPPED = re.compile(r"([*`$\"'])(.+)\1|\\\((.+)\\\)|(.*[^.\d!])[.!]|(.*\d)\.|([^*]+)\*\*")
_MOST_WRAPPINGS = 8


class ExactRule(Rule[str]):
    unreadable = "it is empty"

    def read_reference(self, answer: Answer) -> str | None:
        is_worked = "####" in answer.reference or "\\boxed" in answer.reference
        return _read(answer.reference) if is_worked else bare_text(answer.reference) or None

    async def check(self, answer: Answer, reference: str) -> Verdict:
        # The reference itself may look like a marker or a new question, so the whole text goes first.
        prediction = reference if bare_text(answer.response) == reference else _read(answer.response)
        return Verdict(prediction == reference, prediction)


def bare_text(text: str) -> str:
    """Lower case and single spaces, without the quotes, emphasis or full stop around it."""
    words = _TEXT.sub(r"\1", text).casefold().translate(_TYPOGRAPHY).split()
    # Normalizing takes quadratic time on a run of combining marks.
    text = " ".join(
        word if len(word) > LONGEST_ANSWER else unicodedata.normalize("NFC", word) for word in words
    )
    for _ in range(_MOST_WRAPPINGS):
        if not (wrapped := _WRAPPED.fullmatch(text)):
            break
        text = wrapped[wrapped.lastindex or 0].strip()
    return text


def _read(text: str) -> str | None:
    return final_answer(own_reply(text), _stated, bare_text) or None


def _stated(claim: Claim) -> str | None:
    explained = re.search(r"\b(?:because|since)\b", claim.text) and not claim.boxed
    return bare_text(without_explanation(claim.text) if explained else claim.text) or None
