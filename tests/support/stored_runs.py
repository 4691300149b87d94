"""Runs written straight into the store, for whatever reads results."""

import random
from typing import TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from evalfleet.analysis.summary import summarize
from evalfleet.models import Message
from evalfleet.options.graders import RULES_VERSION
from evalfleet.store import layout
from evalfleet.store.folder import Folder
from evalfleet.store.grid import Grid, write_grid
from evalfleet.store.schema import schema_with, to_table
from evalfleet.store.spec import Progress, RunSpec, Usage
from tasks.collab.measures import METRICS, VIEWS


class Reward(TypedDict):
    turn: int
    label: str
    confidence: float
    reward: float | None


class UserTurn(TypedDict):
    reasoning: str
    enforce_preferences: bool
    draft_answer: str
    should_terminate: bool


CONVERSATION_COLUMNS = {
    **dict.fromkeys(["dataset", "method", "profile_id", "end_reason", "memory"], str),
    **dict.fromkeys(["session_index", "turns", "enforcements", "user_tokens", "dropped_turns"], int),
    "messages": list[Message],
    "rewards": list[Reward],
    "user_turns": list[UserTurn],
}


def answer(index, correct, **changes):
    """A scored row for the question "What is INDEX + 1?"."""
    prediction = str(index + 1 if correct else -1)
    return {
        "sample_id": str(index),
        "repeat": 0,
        "input": f"What is {index} + 1?",
        "prompt": f"Question: What is {index} + 1?\nAnswer:",
        "response": f"It is {prediction}.",
        "reference": str(index + 1),
        "prediction": prediction,
        "correct": bool(correct),
        "status": "ok",
        "finish_reason": "stop",
        "prompt_tokens": 12,
        "completion_tokens": 5,
        "latency_s": 0.25,
    } | changes


def answers(verdicts):
    return [answer(index, correct) for index, correct in enumerate(verdicts)]


def failure(row, cause="ModelError: the server answered 500"):
    kept = ("sample_id", "repeat", "group", "input", "reference", "dataset", "method", "profile_id")
    return {name: row.get(name) for name in (*kept, "session_index")} | {"status": "error", "error": cause}


def ungraded(row):
    return row | {"status": "ungraded", "correct": None, "prediction": None, "grader_reason": "Unreadable"}


def session(method, profile, index, correct, dataset="sums", turns=2, **changes):
    messages = [{"role": "assistant", "content": "How can I help?"}]
    for turn in range(turns):
        messages += [
            {"role": "user", "content": f"Step {turn}, please."},
            {"role": "assistant", "content": f"Here is step {turn}."},
        ]
    user_turn = {"reasoning": "It seems fine.", "draft_answer": "Not sure yet.", "should_terminate": False}
    return (
        answer(100 * profile + index, correct)
        | {
            "sample_id": f"{dataset}/{method}/{profile}/{index}",
            "group": f"{dataset}/{method}/{profile}",
            "dataset": dataset,
            "method": method,
            "profile_id": str(profile),
            "session_index": index,
            "messages": messages,
            "end_reason": "user_ended",
            "turns": turns,
            "enforcements": 1,
            "user_tokens": 10 * turns,
            "dropped_turns": 0,
            "rewards": [{"turn": 1, "label": "praise", "confidence": 0.9, "reward": 0.8}],
            "memory": "{}",
            "user_turns": [user_turn | {"enforce_preferences": turn == 1} for turn in range(turns)],
        }
        | changes
    )


def simulated_sessions(gains, profiles=10, sessions=6, dataset="sums"):
    """`gains` gives, by method, how much each session adds to the chance of success."""
    chance = random.Random(0)
    return [
        session(
            method,
            profile,
            index,
            chance.random() < 0.2 + 0.02 * profile + gain * index,
            dataset,
            turns=max(1, round(chance.gauss(5 - 4 * gain * index, 1))),
            enforcements=max(0, round(chance.gauss(3 - 4 * gain * index, 1))),
        )
        for method, gain in gains.items()
        for profile in range(profiles)
        for index in range(sessions)
    ]


def store_run(path, rows, *, status="complete", model="tiny", progress=None, columns=None, **spec_changes):
    """With no `status` the run has no summary.json, as when it is live or was killed."""
    folder = Folder(path)
    are_sessions = bool(rows) and rows[0].get("profile_id") is not None
    fields = {
        "task": "collab" if are_sessions else "sums",
        "task_version": 1,
        "options": {},
        "models": {"model": {"name": model}},
        "sampling": {"temperature": 0.0},
        "grader": "number",
        "data_hash": "0" * 16,
        "total": len(rows),
        "repeats": 1,
        "breakdowns": [],
        "notes": [],
        "generation_settings": {"model": model},
        "verdict_settings": {"grader": "number", "grader_version": RULES_VERSION},
        "versions": {"evalfleet": "0.1.0"},
        "created_at": "2026-01-01T00:00:00+00:00",
    }
    if are_sessions:
        fields |= {"metrics": METRICS, "views": VIEWS}
    spec = RunSpec(**fields | spec_changes)
    usage = Usage(calls=len(rows), prompt_tokens=12 * len(rows), completion_tokens=5 * len(rows))
    progress = progress or Progress(elapsed_s=2.0, usage={"model": usage})
    folder.write(layout.SPEC, layout.to_json(spec.model_dump()))
    folder.write(layout.PROGRESS, layout.to_json(progress.model_dump()))
    if rows:
        columns = dict.fromkeys(spec.scores, float) | (columns or {})
        schema = schema_with((CONVERSATION_COLUMNS if are_sessions else {}) | columns)
        part = pa.BufferOutputStream()
        pq.write_table(to_table(rows, schema), part, row_group_size=2048)
        folder.write(f"{layout.SAMPLES}/part-0.parquet", part.getvalue())
    if status:
        folder.write(layout.SUMMARY, layout.to_json(summarize(folder, spec, progress, status)))
    return str(path)


def first_right(count, total=200):
    return answers([1] * count + [0] * (total - count))


def store_sweep(path, cells, models=(), tasks=()):
    """`cells` gives each `MODEL/TASK` its number of right answers out of 200."""
    for name, right in cells.items():
        model, task = name.split("/")
        store_run(path / name, first_right(right), model=f"ckpts/{model}", task=task)
    begun = [name.split("/") for name in cells]
    models = list(dict.fromkeys([*(model for model, _ in begun), *models]))
    tasks = list(dict.fromkeys([*(task for _, task in begun), *tasks]))
    write_grid(Folder(path), Grid(models=models, tasks=tasks))
    return path
