"""The rule of SGLang's few-shot GSM8K script, faults included: 3.5 passes for 5, and -10 for 10."""

import re

from evalfleet.grading import Answer, Verdict
from judge.rules.rule import Rule

_DIGITS = re.compile(r"\d+")
# What Python reads as a literal: ASCII digits, no leading zero, and no more of them than its limit.
_LITERAL = re.compile(r"0+|[1-9][0-9]{0,4299}")


class SglangRule(Rule[str]):
    unreadable = "it does not end with a whole number"

    def read_reference(self, answer: Answer) -> str | None:
        return _last_digits(answer.reference)

    async def check(self, answer: Answer, reference: str) -> Verdict:
        prediction = _last_digits(answer.response)
        return Verdict(prediction == reference, prediction)


def _last_digits(text: str) -> str | None:
    runs: list[str] = _DIGITS.findall(text.replace(",", ""))
    return (runs[-1].lstrip("0") or "0") if runs and _LITERAL.fullmatch(runs[-1]) else None
