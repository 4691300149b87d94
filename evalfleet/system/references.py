"""A reference that accepts several answers. It stays text, which people and a judge model can read too."""

import json
from collections.abc import Sequence
from contextlib import suppress

_ANY_OF = "Any of: "


def any_of(answers: Sequence[str]) -> str:
    return answers[0] if len(answers) == 1 else _ANY_OF + json.dumps(list(answers), ensure_ascii=False)


def accepted_answers(reference: str) -> list[str]:
    if reference.startswith(f'{_ANY_OF}["'):
        with suppress(ValueError, RecursionError):
            return list(map(str, json.loads(reference.removeprefix(_ANY_OF))))
    return [reference]
