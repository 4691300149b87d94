"""The samples, packed for browser.js. Each distinct text is stored once, and rows refer to it by number."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from evalfleet.analysis.contenders import Contender
from evalfleet.analysis.report.prose import plain
from evalfleet.analysis.rows import Rows, natural_order

_TEXTS = ("response", "thinking", "prediction", "grader_reason")
_VALUES = ("prompt_tokens", "completion_tokens")
_SESSION_VALUES = ("end_reason", "turns", "enforcements", "user_tokens", "dropped_turns", "rewards")
_LONGEST_MEMORY = 4000
"""A memory can repeat every earlier conversation, which would make the page grow with their square."""


class _Texts(dict[str, int]):
    def number(self, text: str | None) -> int | None:
        return None if text is None else self.setdefault(text, len(self))


def browser_data(contenders: Sequence[Contender]) -> str:
    """JSON that is safe inside a script element."""
    texts = _Texts()
    samples: dict[tuple[Any, ...], dict[str, Any]] = {}
    for series, contender in enumerate(contenders):
        rows = contender.rows
        about = zip(
            contender.pairing_keys(), _questions(contender, texts), _answers(rows, texts), strict=True
        )
        for key, question, answer in about:
            # Runs on other data may use the same ids.
            sample = samples.setdefault((key, question["input"], question["reference"]), question)
            sample.setdefault("answers", [None] * len(contenders))[series] = answer
    data = {
        "series": [contender.label for contender in contenders],
        "samples": sorted(samples.values(), key=lambda sample: natural_order(sample["title"])),
        "texts": list(texts),
    }
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _questions(contender: Contender, texts: _Texts) -> list[dict[str, Any]]:
    rows, spec = contender.rows, contender.run.spec
    if rows.are_conversations:
        tags = ["dataset", "profile_id", *(name for name in spec.breakdowns if name != "method")]
        ids = [
            f"{dataset}, profile {who}, session {index + 1}"
            for dataset, who, index, _ in contender.pairing_keys()
        ]
    else:
        tags = spec.breakdowns
        ids = [
            f"{name}, repeat {repeat}" if spec.repeats > 1 else name
            for name, repeat in contender.pairing_keys()
        ]
    return _records(
        title=ids,
        input=map(texts.number, rows["input"]),
        reference=map(texts.number, rows["reference"]),
        choices=rows["choices"],
        tags=_records(**{name: map(_label, rows[name]) for name in tags}) or [{}] * len(rows),
    )


def _label(value: Any) -> str | None:
    return None if value is None else str(value)


def _answers(rows: Rows, texts: _Texts) -> list[dict[str, Any]]:
    verdicts = zip(rows["status"], rows["correct"], strict=True)
    return _records(
        id=rows["sample_id"],
        outcome=[
            ("right" if correct else "wrong") if status == "ok" else status for status, correct in verdicts
        ],
        cut_off=[reason == "length" or None for reason in rows["finish_reason"]],
        latency_s=[seconds and round(seconds, 3) for seconds in rows["latency_s"]],
        error=[texts.number(error and plain(error)) for error in rows["error"]],
        **{name: rows[name] for name in _VALUES},
        **{name: [texts.number(text or None) for text in rows[name]] for name in _TEXTS},
        **(_sessions(rows, texts) if rows.are_conversations else {"prompt": _prompts(rows, texts)}),
    )


def _prompts(rows: Rows, texts: _Texts) -> list[list[int | None] | None]:
    """In pieces, so that the shots are stored once, and the question is not stored again."""
    prompts = rows["prompt"]
    start = os.path.commonprefix([prompt for prompt in prompts if prompt])  # noqa: RUF071 (not paths)

    def pieces(prompt: str, question: str) -> Sequence[str]:
        # A chat prompt is stored as JSON.
        for spelling in (question, json.dumps(question, ensure_ascii=False)[1:-1]):
            if spelling and spelling in prompt:
                return prompt.rpartition(spelling)
        return start, prompt[len(start) :]

    return [
        [texts.number(piece) for piece in pieces(prompt, question)] if prompt else None
        for prompt, question in zip(prompts, rows["input"], strict=True)
    ]


def _sessions(rows: Rows, texts: _Texts) -> dict[str, Any]:
    return {
        **{name: rows[name] for name in (*_SESSION_VALUES, "user_turns")},
        "messages": [
            messages and [(message["role"], texts.number(message["content"])) for message in messages]
            for messages in rows["messages"]
        ],
        "memory": [texts.number(_shortened(memory)) for memory in rows["memory"]],
    }


def _shortened(memory: str | None) -> str | None:
    with suppress(ValueError, TypeError, RecursionError):
        value = json.loads(memory or "")
        memory = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    if memory is None or len(memory) <= _LONGEST_MEMORY:
        return memory
    left_out = len(memory) - _LONGEST_MEMORY
    return f"[The first {left_out:,} characters are in the Parquet files.] {memory[left_out:]}"


def _records(**columns: Any) -> list[dict[str, Any]]:
    """Columns as rows, without their nulls."""
    return [
        {name: value for name, value in zip(columns, values, strict=True) if value is not None}
        for values in zip(*columns.values(), strict=True)
    ]
