"""The `number` grader: the answer is one signed number, compared exactly."""

import re
from fractions import Fraction
from functools import lru_cache, partial
from itertools import pairwise

from evalfleet.grading import Answer, Verdict
from judge.rules.claims import NO_TITLE, Claim, NoSingleAnswer, ending, final_answer, without_explanation
from judge.rules.number_words import words_to_digits
from judge.rules.numerals import CURRENCY, NUMERAL, Number, number_of, plain_text
from judge.rules.reply import own_reply
from judge.rules.rule import Rule

Numeral = re.Match[str]

_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*+>>")
_LIST_LABEL = re.compile(r"^[ #*]*+(?:Step \d+|\d{1,2}[.)](?= +[A-Za-z*]))")
_SENTENCE_BREAK = re.compile(rf"\n(?![Oo]r\b)|[。！？](?=.)|{NO_TITLE}[.!?] +(?=[A-Z(])(?!Or\b)")
_ANSWER_FIRST = re.compile(r"\**-?\$?\d[\d,.]{0,20}(?: [a-z]{1,20})?[.*]*\n\n(?=[A-Z*])")
_CHECK = re.compile(r"\W*(?:(?:let me|let's|to|we can) )?(?:double.)?(?:check|verif|note\b)", re.IGNORECASE)
_CONCLUSION = re.compile(r"[=≈]|\b(?:so|therefore|thus|hence)\b")
_LEAD = re.compile(rf"(?:[\s*_`\"'(\[{{~≈+{CURRENCY}]|\b(?:about|approximately|exactly|therefore|then)\b)*+")
_ALTERNATIVE = re.compile(
    r"(?P<unit> ?[a-z]+)?[\W_]*(?:but )?(?:it )?"
    r"\b(?:or|maybe|perhaps|possibly|could|might)\b(?: \w+){0,3}[\W_]*",
    re.IGNORECASE,
)
_LISTED = re.compile(r"[ $*]*(?:[,;]|,? ?and|to|-)?[ $*]*")
_FURTHER_CLAUSE = re.compile(r"[;=≈]|, |\b(?:and|or|so|then|but|which|leav\w+|making|total|is|are|gives)\b")
_BOUND = re.compile(r"^\W*(?:(?:more|less|fewer|greater) than\b|[<>≤≥])|\d or (?:more|less|fewer)\b")
_RESULT_IN_WORDS = re.compile(
    r"\b(?:is|are|be|has|have|left with|total of|(?:make|need|get|take|earn|pay|cost)s?) "
    r"(?!one\b(?! hundred)|\w+ (?:ways|steps|methods)\b)(?P<words>(?:[a-z-]++ ?){1,6})[.!]?$"
)
_NEGATED = re.compile(r"(?:(?:\bnot|n't(?: be)?|rather than|instead of) |不是 ?)[*$]*$")
_CIRCUMSTANCE = re.compile(
    r"\b(?:in|over|for|after|across|during|from|of|on|with|per) (?P<known>(?:the|all) )?$"
)
_IN_A_NAME = re.compile(
    r"(?:[A-Z]{2}(?<!USD|EUR|GBP|INR)|\b[ck]?m|\bft|\bH|[A-Za-z] ?[\^_]\{?)$"
)  # CO2, m2, cm^2
# The sides of a number that is only a piece of something else: 2^3, √2, 12π, 5x, 3:45, 1.2.3, x + 1.
_PIECE_BEFORE = re.compile(
    r"(?:[\^_√][{(]?|sqrt[{(]?|frac\{+|\}\{+|± ?|\\pm ?|[\w)] ?[+×÷/] ?|[\d)] ?[-*] ?|\d[:.,])$"
)
_PIECE_AFTER = re.compile(
    r" ?(?:[\^√π±]|\\(?:pi|sqrt|pm|frac)|[-+×÷*] ?[$(]?\d|\+ ?\w)"
    r"|[:.,]\d|[xyzni]\b(?! (?:as|more|faster))| ?[-+×÷/=] ?$|!(?:\$| (?:ways|order|arrange|permut))"
)


class NumberRule(Rule[Number]):
    unreadable = "it holds no single number"

    def read_reference(self, answer: Answer) -> Number | None:
        return _read_reference(answer.reference)

    async def check(self, answer: Answer, reference: Number) -> Verdict:
        number = read_number(answer.response, answer.question)
        return Verdict(number.equals(reference), str(number)) if number else Verdict(False)


def read_number(text: str, question: str = "") -> Number | None:
    if _is_digits(text):
        return Number(Fraction(int(text)))
    stated, unstated = partial(stated_number, question=question), partial(last_number, question=question)
    return final_answer(own_reply(text), stated, unstated)


_read_reference = lru_cache(maxsize=4096)(read_number)


def last_number(text: str, question: str = "") -> Number | None:
    """The number that prose ends on."""
    if heading := _ANSWER_FIRST.match(text):
        text = heading[0]
    text = plain_text(_CALCULATOR_NOTE.sub("", ending(text)))
    sentences = _SENTENCE_BREAK.split(text if re.search(r"\d", text) else words_to_digits(text))
    if not re.search(r"\d", sentences[-1]) and (result := _RESULT_IN_WORDS.search(sentences[-1])):
        spelled = words_to_digits(result["words"])
        sentences[-1] = spelled if spelled[:1].isdigit() else ""
    for skip_checks in (True, False):
        for sentence in reversed(sentences):
            if skip_checks and _CHECK.match(sentence):
                continue
            if numerals := _numerals(_LIST_LABEL.sub("", sentence)):
                return _result_of_sentence(numerals, question)
    return None


def stated_number(claim: Claim, question: str = "") -> Number | None:
    if _is_digits(claim.text):
        return Number(Fraction(int(claim.text)))
    if (bare := NUMERAL.fullmatch(claim.text)) and (number := number_of(bare)):
        return number
    if claim.boxed and re.search(r"\d!$", claim.text):
        raise NoSingleAnswer
    text = without_explanation(plain_text(_CALCULATOR_NOTE.sub("", claim.text)))
    text = _CONCLUSION.split(re.sub(r"(?<=[\w*$%]) \([^()]*=[^()]*\)", "", text))[-1]
    text = re.sub(r"^([ $]*-) +", r"\1", text)
    if _BOUND.search(text):
        raise NoSingleAnswer
    spelled = words_to_digits(text)
    if not re.search(r"\d", text) or (_opens_with_number(spelled) and not _opens_with_number(text)):
        text = spelled
    numerals = _numerals(text)
    if numerals and _opens_with_number(text):
        if len(numerals) > 1 and _are_rivals(numerals[0], numerals[1], listed=True):
            raise NoSingleAnswer
        return _whole_number(numerals[0])
    is_about_something_else = re.match(r"[a-z]+(?:ed|ent|ect)\b|right\b|the same\b|as\b", text)
    return _result_of_sentence(numerals, question) if numerals and not is_about_something_else else None


def _is_digits(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 20


def _numerals(text: str) -> list[Numeral]:
    return [numeral for numeral in NUMERAL.finditer(text) if not _IN_A_NAME.search(_before(numeral))]


def _opens_with_number(text: str) -> bool:
    numeral = NUMERAL.search(text)
    return numeral is not None and bool(_LEAD.fullmatch(text, 0, numeral.start()))


def _result_of_sentence(numerals: list[Numeral], question: str) -> Number:
    """The last number, after putting aside those that the sentence shows not to be its result."""
    kept = [numeral for numeral in numerals if not _NEGATED.search(_before(numeral))]
    if not kept:
        raise NoSingleAnswer
    if len(kept) > 1:
        kept = [numeral for numeral in kept if _is_bold(numeral)] or kept
        kept = [numeral for numeral in kept if not _is_aside(numeral)] or kept
        kept = [numeral for numeral in kept if not _is_circumstance(numeral, question)] or kept
        kept = [numeral for numeral in kept if _is_computed(numeral)] or kept
    if any(kept[-1] in pair and _are_rivals(*pair, listed=False) for pair in pairwise(numerals)):
        raise NoSingleAnswer
    if len(kept) > 2 and all(_are_rivals(*pair, listed=True) for pair in pairwise(kept[-3:])):
        raise NoSingleAnswer
    return _whole_number(kept[-1])


def _whole_number(numeral: Numeral) -> Number:
    number = number_of(numeral)
    if not number or _PIECE_BEFORE.search(_before(numeral)) or _PIECE_AFTER.match(_after(numeral)):
        raise NoSingleAnswer
    return number


def _are_rivals(first: Numeral, second: Numeral, *, listed: bool) -> bool:
    """`17 or 18` offers two answers. `120 minutes, or 2 hours` and `1/2 or 0.5` offer one."""
    one, other = number_of(first), number_of(second)
    if one and other and one.equals(other):
        return False
    gap = first.string[first.end() : second.start()]
    if alternative := _ALTERNATIVE.fullmatch(gap):
        unit, next_unit = (alternative["unit"] or "").strip(), re.match(" ?([a-z]+)", _after(second))
        converted = unit and next_unit and next_unit[1].rstrip("s") != unit.rstrip("s")
        return not converted and not re.search(r"about|approx|roughly|rather", gap)
    is_range = "between" in _before(first) or gap == "-"
    return (listed or is_range) and bool(_LISTED.fullmatch(gap))


def _is_bold(numeral: Numeral) -> bool:
    return numeral.string.count("**", 0, numeral.start()) % 2 == 1


def _is_aside(numeral: Numeral) -> bool:
    before = numeral.string[: numeral.start()]
    explains = "=" not in numeral.string and re.search(
        r"\d.* (?:because|since|i\.e\.,?) [^,]*$", before[-120:]
    )
    return before.rfind("(") > before.rfind(")") or bool(explains)


def _is_computed(numeral: Numeral) -> bool:
    """The 18 in `9 * 2 = $18 on 9 eggs`, where no further clause follows."""
    return _before(numeral).rstrip().endswith("=") and not _FURTHER_CLAUSE.search(
        numeral.string, numeral.end()
    )


def _is_circumstance(numeral: Numeral, question: str) -> bool:
    """The 2 in `34 km over the 2 days`, or in `34 km in 2 days` when the question gave it."""
    lead = _CIRCUMSTANCE.search(_before(numeral))
    if not lead or _before(numeral).endswith(("total of ", "sum of ")):
        return False
    return bool(lead["known"]) or numeral["digits"] in re.findall(r"\d+(?:[.,]\d+)*", question)


def _before(numeral: Numeral) -> str:
    return numeral.string[max(0, numeral.start() - 16) : numeral.start()]


def _after(numeral: Numeral) -> str:
    return numeral.string[numeral.end() : numeral.end() + 16]
