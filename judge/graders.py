"""The graders, by name."""

import re
from collections.abc import Sequence
from decimal import Decimal

from evalfleet.grading import Answer, Grader, Verdict
from judge.rules.boxes import last_box


def _read(name: str, text: str) -> str | None:
    if name == "sglang":
        runs = re.findall(r"\d+", text.replace(",", ""))
        return (runs[-1].lstrip("0") or "0") if runs and re.fullmatch("0+|[1-9][0-9]*", runs[-1]) else None
    if name == "number":
        runs = re.findall(r"(?:(?<!\w)-)?\d+(?:\.\d+)?", text.replace(",", ""))
        return format(Decimal(runs[-1]).normalize(), "f") if runs else None
    return (last_box(text) or text).strip() or None


class _Rules:
    def __init__(self, name: str) -> None:
        self.name = name

    async def grade(self, answer: Answer) -> Verdict:
        prediction = _read(self.name, answer.response)
        return Verdict(
            prediction is not None and prediction == _read(self.name, answer.reference), prediction
        )


def make_grader(name: str, judge: Grader | None = None) -> Grader:
    return judge if name == "llm" and judge else _Rules(name)


def reference_problem(name: str, reference: str, choices: Sequence[str] = ()) -> str | None:
    return None if _read(name, reference) else "it holds no answer"
