"""Multiple-choice questions: the options in a row, and which of them its answer means."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from string import ascii_uppercase
from typing import Any, Literal, TypeAlias

from evalfleet.data.files.row import Row, Ungradable
from evalfleet.data.files.values import as_text, excerpt, is_blank
from evalfleet.errors import BadInput
from evalfleet.system.letters import MOST_OPTIONS, option_letters

AnswerKind: TypeAlias = Literal["letter", "text", "index0", "index1"]

_LETTER = re.compile(r"\(?([A-Za-z]{1,2})[.):]?")
_LEADING_LETTER = re.compile(r"\s*\(?([A-Z]{1,2})(?:\)|[.:]\s)\s*(?=\S)")
_INDEX = re.compile(r"([0-9]{1,3})(?:\.0)?")
_BETWEEN_ANSWERS = re.compile(r" ?(?:[,;|&\n] ?(?:and )?| and )|(?<=\b\w) (?=\w\b)")
_SLIPS = 3


@dataclass(frozen=True, slots=True)
class Choices:
    texts: tuple[str, ...]
    labels: tuple[str, ...] = ()
    """The file's own names for the options, if it has any."""

    @property
    def letters(self) -> tuple[str, ...]:
        return option_letters(len(self.texts))


def lettered_columns(row: Row) -> list[str]:
    """Columns that hold an option each: A, B, ... or option_a, ... or choice_1, ..."""
    letters = option_letters(MOST_OPTIONS)
    for prefix in ("", "option", "choice"):
        for series in (letters, range(MOST_OPTIONS), range(1, MOST_OPTIONS + 1)):
            names = [f"{prefix}{mark}" for mark in series]
            count = next((index for index, name in enumerate(names) if name not in row), len(names))
            if count > 1 and (prefix or series is letters):
                return names[:count]
    return []


def read_choices(row: Row, columns: Sequence[str]) -> Choices:
    items, labels = _in_one_column(row, columns[0]) if len(columns) == 1 else (_in_columns(row, columns), [])
    if not 2 <= len(items) <= MOST_OPTIONS:
        raise Ungradable(
            f"{row.where}: expected 2 to {MOST_OPTIONS} choices, and found {len(items)}. "
            'In one cell, write them as ["first", "second"] or one on each line. '
            "If these are no choices, give --choices-field none."
        )
    if any(is_blank(item) or isinstance(item, list | dict) for item in items):
        raise Ungradable(
            f"{row.where}: one of the choices is empty, or is not text. Fill it in or remove it."
        )
    return Choices(_without_letters([as_text(item) for item in items]), tuple(map(as_text, labels)))


def _in_columns(row: Row, columns: Sequence[str]) -> list[Any]:
    """A question with fewer options leaves the last columns empty."""
    count = max((index for index, name in enumerate(columns, 1) if row.filled(name)), default=0)
    return [row.get(name) for name in columns[:count]]


def _in_one_column(row: Row, column: str) -> tuple[list[Any], list[Any]]:
    value = row.get(column)
    if isinstance(value, dict):
        texts, labels = value.get("text"), value.get("label")
        if isinstance(texts, list) and isinstance(labels, list) and len(texts) == len(labels):
            return texts, labels
        # Parquet gives every row the keys of the row with the most.
        labels = [label for label, text in value.items() if text is not None]
        return [value[label] for label in labels], labels
    items = row.items_of(column) if row.filled(column) else []
    if len(items) == 1 and isinstance(value, str) and ("|" in value) != (";" in value):
        items = [item.strip() for item in re.split("[|;]", value)]
    return items, []


def _without_letters(texts: list[str]) -> tuple[str, ...]:
    """Options that come lettered in order would otherwise be lettered twice."""
    marks = [mark for text in texts if (mark := _LEADING_LETTER.match(text))]
    if tuple(mark[1] for mark in marks) == option_letters(len(texts)):
        return tuple(mark.string[mark.end() :] for mark in marks)
    return tuple(texts)


def _by_letter(answer: str, choices: Choices) -> int | None:
    letter = _LETTER.fullmatch(answer)
    names = choices.labels or choices.letters
    spellings = [answer, letter[1].upper(), letter[1].lower()] if letter else [answer]
    return next((names.index(name) for name in spellings if name in names), None)


def _by_text(answer: str, choices: Choices) -> int | None:
    """The text alone, or after its own letter."""
    texts = [text.strip() for text in choices.texts]
    if texts.count(answer) == 1:
        return texts.index(answer)
    mark = _LEADING_LETTER.match(answer)
    if mark and (mark[1], answer[mark.end() :]) in zip(choices.letters, texts, strict=True):
        return choices.letters.index(mark[1])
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
) -> list[str | Ungradable]:
    """Each row's answer as `B` or `A, C`. One reading has to fit the file, and no other may disagree."""
    kinds = [name for name in _READINGS if kind in (None, name)]
    answers = [_parts(row, column, offered, kinds) for row, offered in zip(rows, choices, strict=True)]
    readings = {name: list(map(partial(_letters, name), answers, choices)) for name in kinds}
    best = min(kinds, key=lambda name: readings[name].count(None))
    # A few rows that fit one reading and not another may be mere slips, and do not decide between them.
    close = [name for name in kinds if readings[name].count(None) <= _SLIPS * readings[best].count(None)]
    for at, meant in enumerate(zip(*(readings[name] for name in close), strict=True)):
        if len(set(meant) - {None}) > 1:
            rivals = [name for name, letters in zip(close, meant, strict=True) if letters]
            raise BadInput(
                f"{rows[at].where}: the answer {excerpt(', '.join(answers[at]))} could be "
                f"{', or '.join(_MEANINGS[name] for name in rivals)}. "
                f"Say which: --answer-kind {'|'.join(rivals)}."
            )
    return [
        letters
        or Ungradable(
            f"{row.where}: the answer {excerpt(', '.join(parts))} is not {_MEANINGS[best]}. "
            "Correct it or give --answer-kind or, if these are no choices, --choices-field none."
        )
        for row, parts, letters in zip(rows, answers, readings[best], strict=True)
    ]


def _parts(row: Row, column: str, choices: Choices, kinds: list[AnswerKind]) -> list[str]:
    """An answer that names no one choice may name several: a list, `A, C` or `AC`."""
    if not row.filled(column):
        return []
    if not isinstance(row[column], list):
        answer = row.text(column).strip()
        if any(_READINGS[name](answer, choices) is not None for name in kinds):
            return [answer]
        if re.fullmatch("[A-Z]+", answer) and len(choices.texts) <= len(ascii_uppercase):
            return list(answer) if list(answer) == sorted(set(answer)) else [answer]
        if not answer.startswith("["):
            return _BETWEEN_ANSWERS.split(answer)
    return [as_text(item).strip() for item in row.items_of(column)]


def _letters(kind: AnswerKind, parts: list[str], choices: Choices) -> str | None:
    indexes = {_READINGS[kind](part, choices) for part in parts}
    letters = [letter for index, letter in enumerate(choices.letters) if index in indexes]
    return ", ".join(letters) if letters and None not in indexes else None
