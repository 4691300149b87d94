"""The `math` grader: the answer is mathematically the same as the reference."""

import re

from evalfleet.grading import Answer, Verdict
from judge.rules.checker import compare
from judge.rules.claims import Claim, NoSingleAnswer, ending, final_answer, without_explanation
from judge.rules.latex import FUNCTIONS, deepest_nesting, readings, split_outside_brackets, tidy
from judge.rules.number import last_number, stated_number
from judge.rules.number_words import words_to_digits
from judge.rules.numerals import Number
from judge.rules.quantities import Quantity, plainly_equal
from judge.rules.reply import own_reply
from judge.rules.rule import Rule
from judge.rules.shapes import Named, Ordered, Relation, Shape, Unordered, shape_of

TIME_LIMIT_S = 5.0

_FORMULA = (
    r"\$\$[^$]+\$\$|(?<!\\)\$(?:[^$\\\n]|\\.)++\$(?!\d)"
    r"|\\\((?:[^\\]|\\[^()])++\\\)|\\\[(?:[^\\]|\\[^\[\]])++\\\]"
    r"|\\begin\{(?:align|equation)\*?\}(?s:.*?)\\end\{(?:align|equation)\*?\}"
)
_JOINER = r"(?:[ ,*]|\b(?:and|or|maybe|perhaps|possibly)\b)++"
_FORMULAS = re.compile(rf"(?:{_FORMULA})(?:{_JOINER}(?:{_FORMULA}|-?\d+\b))*+")
_NOT_PROSE = re.compile(
    rf"\\(?:text\w*|mbox|mathrm|begin|end)\{{[^{{}}]*\}}|\\[a-zA-Z]+|\b(?:{FUNCTIONS}|pi|and|or|maybe)\b"
)
_PROSE_WORD = re.compile(r"\b(?:[A-Za-z][a-z]{2,}|A[st]|I[fn]|By|is|so|we|be|of|to|it)\b")
_LEADS_TO_VALUE = re.compile(r"\b(?:is|are|be|equals?|gets?|gives|obtain|[Ss]o|[Tt]hus|[Tt]herefore)\b[:,]? ")
_REMARK = re.compile(
    r"(?:not|correct|right|wrong|valid|unique|consistent|verified|confirmed|reasonable|as|shown|above)\b"
)
_SPACE = re.compile(r"(?<!\d) | (?!\d)")
_OPTION_AND_VALUE = re.compile(r"\(([A-E])\) ?(-?[\d\\].*)")
_BASES = {"binary": "2", "octal": "8", "hexadecimal": "16"}
_DEEPEST_NESTING = 30


class MathRule(Rule[str]):
    unreadable = "it holds no final answer"

    def __init__(self, time_limit_s: float = TIME_LIMIT_S) -> None:
        self._time_limit_s = time_limit_s

    def read_reference(self, answer: Answer) -> str | None:
        return read_math(answer.reference, answer.question)

    async def check(self, answer: Answer, reference: str) -> Verdict:
        prediction = read_math(answer.response, answer.question)
        if prediction is None:
            return Verdict(False)
        if option := _OPTION_AND_VALUE.fullmatch(prediction):
            prediction = option[1] if Quantity(reference).word() == option[1] else option[2]
        expected, given = shape_of(readings(reference)[0]), shape_of(readings(prediction)[0])
        correct, reason = None, None
        if expected == given or _SPACE.sub("", reference) == _SPACE.sub("", prediction):
            correct = True
        elif isinstance(expected, Quantity) and isinstance(given, Quantity):
            correct = plainly_equal(expected, given)
        if correct is None:
            correct, reason = await compare(reference, prediction, self._time_limit_s)
        return Verdict(correct, _spelling(given), reason)


def read_math(text: str, question: str = "") -> str | None:
    """The final answer as tidied LaTeX."""
    answer = tidy(final_answer(own_reply(text), _stated, _unstated) or "")
    if not answer or deepest_nesting(answer) > _DEEPEST_NESTING:
        return None
    # A question that names the base makes its subscript optional.
    in_base = re.fullmatch(r"([\dA-F.]+)_\{(\d+)\}", answer)
    return in_base[1] if in_base and in_base[2] in _bases_named(question) else answer


def _stated(claim: Claim) -> str | None:
    if claim.boxed:
        return claim.text
    text = without_explanation(claim.text).strip("* ")
    if formulas := _FORMULAS.match(text):
        return _right_side(formulas[0])
    if _REMARK.match(text):
        return None
    is_a_sentence_on_a_number = re.match(r"-?\$?\d[\d.,/]* [a-z]{2}", text) and not _is_bare(text)
    return _as_latex(stated_number(claim)) if is_a_sentence_on_a_number else _unstated(text)


def _unstated(text: str) -> str | None:
    """The whole text if it is bare mathematics or a name, and otherwise what its prose ends on."""
    text = ending(text).strip()
    if _is_bare(text):
        return _right_side(text)
    runs = list(_FORMULAS.finditer(text))
    # A lone variable after the result, as in "7 values of $n$", is not the answer.
    runs = [run for run in runs if not re.fullmatch(r"\W*[a-zA-Z]\W*", run[0])] or runs
    rest = text[runs[-1].end() :] if runs else text
    if runs and not re.search(r"\d", rest):
        if text.endswith(("not ", "n't "), 0, runs[-1].start()):
            raise NoSingleAnswer
        formulas = re.findall(_FORMULA, runs[-1][0])
        are_alike = {formula.count("=") for formula in formulas} in ({0}, {1})
        return _right_side(runs[-1][0] if are_alike or " or " in runs[-1][0] else formulas[-1])
    last = _LEADS_TO_VALUE.split(without_explanation(rest.rpartition("\n")[2]))[-1].strip()
    if _is_bare(last) and (re.search(r"[\d\\π]", last) or not re.search(r"\d", text)):
        return _right_side(last)
    return _as_latex(last_number(rest))


def _as_latex(number: Number | None) -> str | None:
    return f"{number}{'%' * number.percent}" if number else None


def _is_bare(text: str) -> bool:
    """Mathematics with at most a unit after it, or a few words such as `no solution`."""
    maths = _NOT_PROSE.sub("", text)
    first_word = _PROSE_WORD.search(maths)
    if not first_word:
        return bool(text) and ("\n" not in text or "\\begin" in text or bool(_FORMULAS.fullmatch(text)))
    words = maths[first_word.start() :]
    is_short = re.fullmatch(r"[A-Za-z'-]+(?: [A-Za-z'-]+){0,2}[.*]*", words)
    return bool(is_short) and not _LEADS_TO_VALUE.search(words) and not maths.startswith("I ")


def _right_side(formula: str) -> str:
    r"""Working such as `a + b = 2 + 3 = 5` ends on its result. One `=` may be the answer itself."""
    steps = split_outside_brackets(re.sub(r"\\[()\[\]]|\\(?:begin|end)\{[ae]\w+\*?\}", " ", formula), "=")
    is_list = len(split_outside_brackets("".join(steps).rstrip(" ,.$\n"), r",(?!\d{3})|\b(?:and|or)\b")) > 1
    is_list = is_list or re.search(r"\\text\{ *(?:and|or)\b", formula) is not None
    if len(steps) <= 3 or is_list:
        return formula
    return steps[-3] if re.fullmatch(r"\W*[a-zA-Z]\W*", steps[-1]) else steps[-1]


def _bases_named(question: str) -> set[str]:
    question = words_to_digits(question.lower())
    named = set(re.findall(r"base[- $]{1,3}(\d+)", question))
    return named | {base for word, base in _BASES.items() if word in question}


def _spelling(shape: Shape) -> str:
    """The same for most ways to write one answer, since a majority vote counts spellings."""
    match shape:
        case Quantity():
            number = shape.number()
            return str(number) if number else shape.word() or re.sub(r"(?<=[\d}]) (?!\d)", "", shape.value)
        case Unordered():
            is_point = len({item.name for item in shape.items if isinstance(item, Named)}) > 1
            names = [f"{item.name}=" if is_point and isinstance(item, Named) else "" for item in shape.items]
            items = {name + _spelling(item) for name, item in zip(names, shape.items, strict=True)}
            return ", ".join(sorted(items)) or "\\emptyset"
        case Ordered():
            return shape.brackets[0] + ", ".join(map(_spelling, shape.items)) + shape.brackets[1]
        case Named():
            return _spelling(shape.value)
        case Relation():
            steps = zip(shape.sides, (*shape.signs, ""), strict=True)
            return " ".join(part for step in steps for part in step).strip()
