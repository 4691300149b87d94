"""Multiple-choice questions: the options in a row, and which of them its answer means."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Any, Literal, TypeAlias

from evalfleet.data.files.row import Row
from evalfleet.data.files.values import as_text, excerpt, is_blank
from evalfleet.errors import BadInput

AnswerKind: TypeAlias = Literal["letter", "text", "index0", "index1"]

_LETTER = re.compile(r"\(?([A-Za-z])[.):]?")
_LEADING_LETTER = re.compile(r"\s*\(?([A-Z])(?:\)|[.:]\s)\s*(?=\S)")
_INDEX = re.compile(r"([0-9]{1,2})(?:\.0)?")


@dataclass(frozen=True, slots=True)
class Choices:
    texts: tuple[str, ...]
    labels: tuple[str, ...] = ()
    """The file's own names for the options, if it has any."""

    def lettered(self) -> str:
        return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, self.texts, strict=False))


def lettered_columns(row: Row) -> list[str]:
    """Columns that hold an option each: A, B, ... or option_a, ... or choice_1, ..."""
    for prefix in ("", "option", "choice"):
        for series in (LETTERS, range(26), range(1, 27)):
            names = [f"{prefix}{mark}" for mark in series]
            count = next((index for index, name in enumerate(names) if name not in row), len(names))
            if count > 1 and (prefix or series is LETTERS):
                return names[:count]
    return []


def read_choices(row: Row, columns: Sequence[str]) -> Choices:
    items, labels = _in_one_column(row, columns[0]) if len(columns) == 1 else (_in_columns(row, columns), [])
    if not 2 <= len(items) <= len(LETTERS):
        raise BadInput(
            f"{row.where}: expected 2 to {len(LETTERS)} choices, and found {len(items)}. "
            'In one cell, write them as ["first", "second"] or one on each line. '
            "If these are no choices, give --choices-field none."
        )
    if any(is_blank(item) or isinstance(item, list | dict) for item in items):
        raise BadInput(f"{row.where}: one of the choices is empty, or is not text. Fill it in or remove it.")
    return Choices(_without_letters([as_text(item) for item in items]), tuple(map(as_text, labels)))


def _in_columns(row: Row, columns: Sequence[str]) -> list[Any]:
    """A question with fewer options leaves the last columns empty."""
    count = max((index for index, name in enumerate(columns, 1) if row.filled(name)), default=0)
    return [row.text(name) for name in columns[:count]]


def _in_one_column(row: Row, column: str) -> tuple[list[Any], list[Any]]:
    value = row.get(column)
    if isinstance(value, dict):
        texts, labels = value.get("text"), value.get("label")
        if isinstance(texts, list) and isinstance(labels, list) and len(texts) == len(labels):
            return texts, labels
        # Parquet gives every row the keys of the row with the most.
        labels = [label for label, text in value.items() if text is not None]
        return [value[label] for label in labels], labels
    items = row.items_of(column)
    if len(items) == 1 and isinstance(value, str) and ("|" in value) != (";" in value):
        items = [item.strip() for item in re.split("[|;]", value)]
    return items, []


def _without_letters(texts: list[str]) -> tuple[str, ...]:
    """Options that come lettered in order would otherwise be lettered twice."""
    marks = [mark for text in texts if (mark := _LEADING_LETTER.match(text))]
    if "".join(mark[1] for mark in marks) == LETTERS[: len(texts)]:
        return tuple(mark.string[mark.end() :] for mark in marks)
    return tuple(texts)


def _by_letter(answer: str, choices: Choices) -> int | None:
    letter = _LETTER.fullmatch(answer)
    names = choices.labels or tuple(LETTERS[: len(choices.texts)])
    spellings = [answer, letter[1].upper(), letter[1].lower()] if letter else [answer]
    return next((names.index(name) for name in spellings if name in names), None)


def _by_text(answer: str, choices: Choices) -> int | None:
    """The text alone, or after its own letter."""
    texts = [text.strip() for text in choices.texts]
    if texts.count(answer) == 1:
        return texts.index(answer)
    mark = _LEADING_LETTER.match(answer)
    if mark and (mark[1], answer[mark.end() :]) in zip(LETTERS, texts, strict=False):
        return LETTERS.index(mark[1])
    return None


def _by_index(answer: str, choices: Choices, first: int) -> int | None:
    index = _INDEX.fullmatch(answer)
    return int(index[1]) - first if index and 0 <= int(index[1]) - first < len(choices.texts) else None


_READINGS: dict[AnswerKind, Callable[[str, Choices], int | None]] = {
    "letter": _by_letter,
    "text": _by_text,
    "index0": lambda answer, choices: _by_index(answer, choices, 0),
    "index1": lambda answer, choices: _by_index(answer, choices, 1),
}
_MEANINGS = {
    "letter": "the letter of a choice",
    "text": "the text of exactly one choice",
    "index0": "a choice's number, counted from 0",
    "index1": "a choice's number, counted from 1",
}


def answer_letters(
    rows: Sequence[Row], column: str, choices: Sequence[Choices], kind: AnswerKind | None
) -> list[str]:
    """Each row's answer as a letter. One reading has to fit the whole file, and no other may disagree."""
    answers = [row.text(column).strip() for row in rows]
    readings = {
        name: list(map(read, answers, choices)) for name, read in _READINGS.items() if kind in (None, name)
    }
    fitting = {name: indexes for name, indexes in readings.items() if None not in indexes}
    if not fitting:
        closest = min(readings, key=lambda name: readings[name].count(None))
        at = readings[closest].index(None)
        raise BadInput(
            f"{rows[at].where}: the answer {excerpt(answers[at])} is not {_MEANINGS[closest]}. "
            "Correct it or give --answer-kind or, if these are no choices, --choices-field none."
        )
    if len({tuple(indexes) for indexes in fitting.values()}) > 1:
        at = next(at for at, meant in enumerate(zip(*fitting.values(), strict=True)) if len(set(meant)) > 1)
        meanings = ", or ".join(_MEANINGS[name] for name in fitting)
        raise BadInput(
            f"{rows[at].where}: the answer {excerpt(answers[at])} could be {meanings}. "
            f"Say which: --answer-kind {'|'.join(fitting)}."
        )
    return [LETTERS[index] for index in next(iter(fitting.values())) if index is not None]
