"""Whether stored rows are what a run would ask for now."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import pyarrow as pa

from evalfleet.errors import BadInput
from evalfleet.store import layout, parts
from evalfleet.store.folder import Folder
from evalfleet.store.records import prompt_in
from evalfleet.store.spec import RunSpec, differences

SIZES = ("num_questions", "repeats", "data", "prompts")
"""The settings that differ between a run and a smaller one that it includes."""


def first_prompt(folder: Folder) -> str | None:
    """None if nothing was generated, and so nothing could be mixed up."""
    rows = (parts.records(folder, under, ["prompt"]) for under in (layout.SAMPLES, layout.GENERATIONS))
    try:
        return next((row["prompt"] for row in chain(*rows) if row["prompt"] is not None), None)
    except (pa.ArrowInvalid, OSError):
        return "[]"


def check_same_generations(
    folder: Folder, stored: RunSpec, asked: RunSpec, grows_from: Callable[[RunSpec], bool]
) -> None:
    if changed := other_settings(folder, stored, asked, grows_from):
        lines = "".join(f"\n  {name}: stored {old!r}, now {new!r}" for name, (old, new) in changed.items())
        raise BadInput(
            f"{folder.location} holds a run with other settings:{lines}\n"
            "Repeat its settings to resume it, or give another --output-dir."
        )
    if (edits := edited(stored.generation_checks, asked.generation_checks)) and first_prompt(
        folder
    ) is not None:
        raise BadInput(
            f"{folder.location} holds generations from before this changed: {', '.join(edits)}.\n"
            "Undo the change to resume it, or give another --output-dir."
        )


def other_settings(
    folder: Folder, stored: RunSpec, asked: RunSpec, grows_from: Callable[[RunSpec], bool]
) -> dict[str, tuple[Any, Any]]:
    if (prompt := first_prompt(folder)) is None:
        return {}
    # In `generation_settings`, an option hides what the task's own `sampling` made of it.
    changed = differences(stored.sampling, asked.sampling)
    changed |= differences(stored.generation_settings, asked.generation_settings)
    if isinstance(prompt_in(prompt), str):
        changed |= differences(_route(stored), _route(asked))
    if changed and changed.keys() <= set(SIZES) and grows_from(stored):
        return {}
    # The data's digest alone would not tell the user which flag to repeat.
    counts = ({"limit": spec.options.get("limit")} for spec in (stored, asked))
    return changed and differences(*counts) | changed


def edited(stored: dict[str, str | None], asked: dict[str, str | None]) -> list[str]:
    """A run that lacks a digest, as those of format 1 do, is taken at its word."""
    return [name for name, now in asked.items() if now and stored.get(name) not in (None, now)]


def other_verdicts(stored: RunSpec, asked: RunSpec) -> list[str]:
    return [
        *differences(stored.verdict_settings, asked.verdict_settings),
        *edited(stored.verdict_checks, asked.verdict_checks),
    ]


def _route(spec: RunSpec) -> dict[str, str]:
    is_hosted = spec.options.get("rpm") or spec.options.get("tpm")
    return {"raw prompts are sent as": "chats (with --rpm or --tpm)" if is_hosted else "completions"}
