"""A question's options, and how a piece of text names one: by its letter or by its text."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from evalfleet.system.letters import option_letters
from judge.rules.claims import NoSingleAnswer, without_explanation
from judge.rules.exact import bare_text
from judge.rules.languages import OTHER_SCRIPT
from judge.rules.numerals import plain_text

NAMED = r"(?i:(?:the )?(?:option|choice|letter|answer) )"
WORKING = re.compile(
    r"\W*(?:First(?:,| we| \w+ the)|Let(?:'s| us| me| \w be)|We (?:\w+ ){0,2}(?:need|start|begin|first)"
    r"|Step \d|(?:To f|F)ind |(?:To c|C)(?:alculate|ompute) |(?:To d|D)etermine |To solve )"
)
"""What follows the label of a part of the working, as in `a) First find the mass`."""

_MARKUP = re.compile(r"\*\*|__|[`$]|(?<![\w*])\*(?=[\w(])|(?<=[\w)])\*(?![\w*])")
_ADVERB = r"(?i:(?:clearly|probably|most likely|likely|therefore|definitely|either|both),? )"
_OPERATOR = r" ?[=≈]| [<>≤≥≠+×∪∩∝] | ?\\(?:c[au]p|[lgn]eq?|in|propto|subset)\b"
_LEADING = re.compile(
    rf"[\s\"'“「]*+{_ADVERB}?(?P<named>{NAMED})?(?P<bracket>[(\[{{<【] ?)?"
    rf"(?P<letter>[A-Z]{{2}}|[A-Za-z])(?![\w+^]|['’-]\w|\.\w|{_OPERATOR})"
    r"(?P<closing> ?[)\]}>】.:,\"']+)?(?P<rest>.*)"
)
_RIVAL = re.compile(
    rf"(?:^\s*+(?:[/&]|and\b)?|(?i:\b(?:or|maybe|perhaps|possibly|could (?:also )?be)\b))\s*+{NAMED}?"
    r"[(\[]?(?P<letter>[A-Z]{1,2}|[a-z](?=\W*+$))"
    r"(?=\W*+$|[,)\]/]| (?:or|and)\b| [^\x00-\x7f]| (?:is|are) (?:both |also )?(?:correct|right))"
)


class Options:
    def __init__(self, choices: Sequence[str], preferred: Collection[str] = ()) -> None:
        """A text that several options share names the one among them that is `preferred`."""
        letters = option_letters(len(choices) or 26)
        self.letters = set(letters)
        self._preferred = preferred
        self._texts = dict(zip(letters, map(_spellings, choices), strict=False))

    def all_with_text(self, text: str) -> list[str]:
        """Case matters only where it tells options apart, as in `mW` and `MW`."""
        folded, cased = _spellings(text)
        found = [letter for letter, option in self._texts.items() if option[0] == folded]
        return [letter for letter in found if self._texts[letter][1] == cased] or found

    def with_text(self, text: str) -> str | None:
        found = self.all_with_text(text)
        if len({self._texts[letter] for letter in found}) > 1:
            return None
        return next((letter for letter in found if letter in self._preferred), found[0] if found else None)

    def with_amount(self, text: str) -> str | None:
        """`30` names the one option that is `30 kg`."""
        amount = re.compile(rf"{re.escape(text)} [^\W\d_]+")
        found = [letter for letter, (option, _) in self._texts.items() if amount.fullmatch(option)]
        return found[0] if len(found) == 1 and re.fullmatch(r"-?[\d.,]*\d", text) else None

    def leading(self, text: str) -> str | None:
        """The letter that `text` opens with, unless it is a word: `A cat`, `a prime`, `I think`."""
        found = _LEADING.match(text.strip())
        if not found or (letter := found["letter"].upper()) not in self.letters:
            return None
        if letter in self.all_with_text(found["rest"].strip(" -:")) and found["closing"]:
            return letter
        rest = without_explanation(found["rest"])
        if rest.strip() and self.with_text(text) not in (None, letter):
            return None
        named = self.all_with_text(rest.strip(" -:()"))
        rivals = {rival["letter"].upper() for rival in _RIVAL.finditer(rest)} & self.letters - {letter}
        if letter in named:
            return letter
        if rivals or named:
            raise NoSingleAnswer
        if letter == "A" and found["closing"] and (WORKING.match(rest) or re.search(r"\. \(?b\) ", rest)):
            return None
        is_marked = found["named"] or found["bracket"] or found["closing"]
        could_be_a_word = letter in "AI" or found["letter"].islower()
        is_a_word = could_be_a_word and not is_marked and re.match(r" +(?!is\b)[\da-zA-ZÀ-ÿ]", rest)
        return None if is_a_word else letter

    def within(self, clause: str) -> tuple[set[str], str]:
        """The options whose text is in it, and the rest. Longest first: `New York` does not name `York`."""
        found: set[str] = set()
        lower = _spellings(clause)[0]
        for text in sorted(
            {text for text, _ in self._texts.values() if text in lower}, key=len, reverse=True
        ):
            if len(text) > 1 or text.isdigit():
                words = r"\s+".join(map(re.escape, text.split()))
                pattern = re.compile(rf"(?<![\w./-]){words}(?!\w|[.,/]\d)", re.IGNORECASE)
                spellings = pattern.findall(clause) or pattern.findall(lower)
                found |= {letter for spelling in spellings if (letter := self.with_text(spelling))}
                clause, lower = pattern.sub("", clause), pattern.sub("", lower)
        return found, clause


def plain(text: str) -> str:
    text = plain_text(text)
    if not text.isascii():  # Chinese and Japanese put no space around a letter or a number.
        text = re.sub(" +", " ", OTHER_SCRIPT.sub(r" \g<0> ", text))
    return _MARKUP.sub("", text).strip()


@lru_cache(maxsize=256)
def _spellings(text: str) -> tuple[str, str]:
    cased = bare_text(plain(text), keep_case=True)
    return cased.casefold(), cased
