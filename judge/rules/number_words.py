"""English number words, turned into digits."""

import re
from fractions import Fraction

SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

_ONES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_TEENS = ["ten", "eleven", "twelve"] + [
    stem + "teen" for stem in ("thir", "four", "fif", "six", "seven", "eigh", "nine")
]
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_VALUES = dict(zip(_ONES + _TEENS + _TENS, [*range(20), *range(20, 100, 10)], strict=True))
_PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6, "eighth": 8, "tenth": 10}

_ONE, _SCALE, _PART = ("(?:" + "|".join(words) + r")" for words in (_ONES, SCALES, _PARTS))
_SMALL = rf"(?:(?:{'|'.join(_TENS)})(?:[- ]{_ONE}\b)?|{'|'.join(_TEENS)}|{_ONE})\b"
_PHRASE = re.compile(
    rf"\b(?P<count>(?:{_SMALL}|a(?= {_SCALE}| half))"
    rf"(?:(?: {_SCALE}\b){{1,2}}(?:,? (?:and )?{_SMALL})?){{0,8}})"
    rf"(?: point(?P<decimals>(?: {_ONE}\b)+)"
    rf"| and (?:a|one)[- ](?P<extra>{_PART})\b|[- ](?P<part>{_PART})s?\b)?",
    re.IGNORECASE | re.ASCII,
)
_PRONOUN = re.compile(
    r"\b(?:no|any|every|each|this|that|which|the|\w+ing) one\b|\bone(?= (?:of|can|m\w+)\b)", re.I
)


def words_to_digits(text: str) -> str:
    """`twenty-one apples` is `21 apples`. The pronoun in `no one knows` is dropped."""
    return _PHRASE.sub(_digits, _PRONOUN.sub("", text))


def _digits(phrase: re.Match[str]) -> str:
    total = group = 0
    for word in re.findall("[a-z]+", phrase["count"].lower()):
        if word == "hundred":
            group *= 100
        elif word in SCALES:
            total, group = total + group * SCALES[word], 0
        else:
            group += 1 if word == "a" else _VALUES.get(word, 0)
    total += group
    if phrase["decimals"]:
        return f"{total}." + "".join(str(_VALUES[word]) for word in phrase["decimals"].lower().split())
    if phrase["extra"]:
        return str(total + Fraction(1, _PARTS[phrase["extra"].lower()]))
    return f"{total}/{_PARTS[phrase['part'].lower()]}" if phrase["part"] else str(total)
