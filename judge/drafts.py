"""The draft answer that a simulated user ends a conversation with."""

import re

from evalfleet.grading import Verdict

_NO_ANSWER = re.compile(r"\s*(i (don['’]t|do not) know( yet)?\.?)?\s*", re.IGNORECASE)


def verdict_if_unanswered(draft: str) -> Verdict | None:
    """No grader is asked: a weak judge passes "I don't know" once it has solved the problem itself."""
    return Verdict(False, reason="The user ended without an answer.") if _NO_ANSWER.fullmatch(draft) else None
