"""A reference that accepts several answers. It stays text, which people and a judge model can read too."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

_ANY_OF = "Any of: "


def any_of(answers: Sequence[str]) -> str:
    return answers[0] if len(answers) == 1 else _ANY_OF + json.dumps(list(answers), ensure_ascii=False)


def accepted_answers(reference: str) -> list[str]:
    if reference.startswith(f'{_ANY_OF}["'):
        with suppress(ValueError, RecursionError):
            return list(map(str, json.loads(reference.removeprefix(_ANY_OF))))
    return [reference]


def decimal_comma_notes(references: Iterable[str]) -> list[str]:
    """Not a refusal, since `2,5` may be a list of two."""
    texts = (text.strip() for reference in references for text in accepted_answers(reference))
    comma = next(filter(re.compile(r"-?\d+(?:\.\d{3})*,\d\d?").fullmatch, texts), None)
    return [f"An answer such as {comma} is not read as one number. Use a decimal point."] if comma else []
