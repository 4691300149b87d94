"""A reply that gives its answer as a field of a JSON object."""

import json
import re
from contextlib import suppress

from judge.rules.languages import ANSWER_WORDS

_STRING = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
_FIELD = re.compile(
    r"""["'](?P<final>final[ _-]?)?(?:(?:correct|selected|chosen|best|my)[ _-]?)?"""
    rf"(?:(?P<answer>answer|答案|{'|'.join(ANSWER_WORDS)})(?:s|[ _-]?(?:letter|choice|value))?"
    r"""|ans|result|choice|option|value|solution(?=.\s*+:\s*+-?\d))["']"""
    r"""(?:\s*+:\s*+\{\s*+["'](?:value|number|letter|choice|option|text)["'])?"""
    rf"\s*+:\s*+(?P<value>{_STRING}|\[(?:{_STRING}|[^\[\]{{}}\"'])*+\]|[^\s,{{}}\[\"'](?:[^,}}\n]|,(?=\d))*+)",
    re.IGNORECASE | re.DOTALL,
)
_OPENING = re.compile(r"""\{\s*+["']""")
_REASONING_FIRST = re.compile(r'(?:```json\s*+)?\{\s*+"(?:reason|thought|think|explanation|analysis|steps)')
_REST_OF_OBJECT = re.compile(rf"(?:{_STRING}|[^{{}}\"]|\{{(?:{_STRING}|[^{{}}\"])*+\}})*+\}}?", re.DOTALL)


def field_as_sentence(text: str) -> str:
    """`{"answer": 57, "confidence": 0.8}` is `Final answer: 57`."""
    opening = _OPENING.search(text)
    fields = list(_FIELD.finditer(text, opening.start())) if opening else []
    if not (opening and fields):
        is_cut_off = _REASONING_FIRST.match(text) and text.count("{") > text.count("}")
        return "" if is_cut_off else text
    field = max(reversed(fields), key=lambda field: (bool(field["answer"]), bool(field["final"])))
    rest = _REST_OF_OBJECT.match(text, field.end())
    after = text[rest.end() :] if rest else ""
    # A `result` on the way, as of a tool, is no answer.
    if not field["answer"] and re.search(r"\w", after):
        return text
    value = field["value"]
    items = re.findall(rf"{_STRING}|[^\s,]+", value[1:-1]) if value[0] == "[" else [value]
    return f"{text[: opening.start()]}\nFinal answer: {', '.join(map(_unquoted, items))}\n{after}"


def _unquoted(value: str) -> str:
    if value[0] not in "\"'":
        return value
    # Models write \frac and \times in JSON unescaped, where they would be a form feed and a tab.
    with suppress(ValueError):
        if not re.search(r"(?<!\\)\\[bfrt][a-z]", value):
            return str(json.loads(value, strict=False))
    return value[1:-1]
