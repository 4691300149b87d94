"""What a grader is given and what it decides."""

from dataclasses import dataclass, field
from typing import Any, Protocol


@dataclass(slots=True, kw_only=True)
class Answer:
    response: str
    reference: str
    question: str = ""
    choices: tuple[str, ...] = ()


@dataclass(slots=True)
class Verdict:
    correct: bool | None
    """None when the grader could not decide. The row is then `ungraded`: never a zero or a pass."""
    prediction: str | None = None
    """The answer as read, in one spelling per value where possible. None when none could be read."""
    reason: str | None = None
    """A judge's explanation or, if `correct` is None, what went wrong and its raw reply."""
    columns: dict[str, Any] = field(default_factory=dict)
    """Values for the task's own `columns`."""


class Grader(Protocol):
    async def grade(self, answer: Answer) -> Verdict: ...
