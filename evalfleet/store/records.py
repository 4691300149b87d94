"""The stored row. A failure is a status with a cause, never a wrong answer."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

from evalfleet.grading import Verdict
from evalfleet.task import Sample, Solution

Record: TypeAlias = dict[str, Any]
Key: TypeAlias = tuple[str, int]
"""Sample id and repeat."""

COLUMNS: dict[str, Any] = {
    "sample_id": str,
    "repeat": int,
    "group": str,
    "input": str,
    "choices": list[str],
    "prompt": str,
    "response": str,
    "thinking": str,
    "reference": str,
    "prediction": str,
    "correct": bool,
    "status": str,
    "error": str,
    "grader_reason": str,
    "finish_reason": str,
    "prompt_tokens": int,
    "completion_tokens": int,
    "latency_s": float,
}


def key_of(record: Record) -> Key:
    return record["sample_id"], record["repeat"]


def failed(sample: Sample, repeat: int, cause: str) -> Record:
    return _about(sample, repeat) | {"status": "error", "error": cause}


def generated(sample: Sample, repeat: int, solution: Solution, latency_s: float) -> Record:
    """A row that still waits for its verdict."""
    prompt = solution.prompt
    return _about(sample, repeat) | {
        **solution.columns,
        "prompt": prompt if isinstance(prompt, str) else json.dumps(prompt, ensure_ascii=False),
        "response": solution.response,
        "thinking": solution.thinking,
        "finish_reason": solution.finish_reason,
        "prompt_tokens": solution.prompt_tokens,
        "completion_tokens": solution.completion_tokens,
        "latency_s": latency_s,
    }


def failed_verdict(cause: str) -> Verdict:
    """For a grader that did not answer at all. Unlike an unreadable verdict, it leaves the run incomplete."""
    return Verdict(None, reason=cause, columns={"error": cause})


def graded(record: Record, verdict: Verdict) -> Record:
    return record | {
        "error": None,
        **verdict.columns,
        "status": "ungraded" if verdict.correct is None else "ok",
        "correct": None if verdict.correct is None else bool(verdict.correct),
        "prediction": None if verdict.prediction is None else str(verdict.prediction),
        "grader_reason": verdict.reason,
    }


def solution_of(record: Record, columns: Mapping[str, Any]) -> Solution:
    """The stored solution. A chat prompt comes back as the JSON text that it is stored as."""
    return Solution(
        prompt=record["prompt"],
        response=record["response"],
        thinking=record["thinking"],
        finish_reason=record["finish_reason"],
        prompt_tokens=record["prompt_tokens"],
        completion_tokens=record["completion_tokens"],
        columns={name: record.get(name) for name in columns},
    )


def _about(sample: Sample, repeat: int) -> Record:
    return {
        **(sample.tags or {}),
        "sample_id": sample.id,
        "repeat": repeat,
        "group": sample.group,
        "input": sample.input,
        "choices": sample.choices or None,
        "reference": sample.reference,
    }
