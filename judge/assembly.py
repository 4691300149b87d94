"""A run's grader, put together from its options. The LLM judge is imported only if it is asked for."""

from typing import Any

from evalfleet.grading import Grader
from evalfleet.models import Model
from evalfleet.system.digests import digest
from judge.graders import make_grader

GRADERS_VERSION = 1
"""Raise it when a grader changes a verdict, so that a resumed run is graded again and never mixed."""


def needs_judge(name: str) -> bool:
    return "llm" in name


def grader_for(name: str, judge: Model | None, rubric: str | None, max_tokens: int) -> Grader:
    if judge is None or not needs_judge(name):
        return make_grader(name)
    from judge.llm import LlmGrader

    return make_grader(name, LlmGrader(judge, rubric, max_tokens))


def grader_settings(name: str, rubric: str | None, max_tokens: int) -> dict[str, Any]:
    """What of the grader goes into the verdict fingerprint."""
    settings = {"grader": name, "grader_version": GRADERS_VERSION}
    if not needs_judge(name):
        return settings
    from judge.llm import instructions

    return settings | {"rubric": digest(instructions(rubric)), "judge_max_tokens": max_tokens}
