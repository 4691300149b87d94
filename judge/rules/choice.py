"""The `choice` grader: the answer is one option, named by its letter or by its text."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from evalfleet.grading import Answer, Verdict
from judge.rules.claims import Claim, NoSingleAnswer, ending, final_answer, without_explanation
from judge.rules.exact import bare_text
from judge.rules.numerals import plain_text
from judge.rules.reply import own_reply
from judge.rules.rule import Rule

_MARKUP = re.compile(r"\*\*|__|[`$]|^\*(?=\w)|(?<=\w)\*$")
_NAMED = r"(?i:(?:the )?(?:option|choice|letter|answer) )"
_ADVERB = r"(?i:(?:clearly|probably|most likely|likely|therefore|definitely|either|both),? )"
_LEADING = re.compile(
    rf"[\s\"']*+{_ADVERB}?(?P<named>{_NAMED})?(?P<bracket>[(\[{{<] ?)?"
    r"(?P<letter>[A-Za-z])(?![\w+]|['’-]\w|\.\w)(?P<closing> ?[)\]}>.:,\"']+)?(?P<rest>.*)"
)
_RIVAL = re.compile(
    rf"(?:^\s*+(?:[/&]|and\b)?|(?i:\b(?:or|maybe|perhaps|possibly|could (?:also )?be)\b))\s*+{_NAMED}?"
    r"[(\[]?(?P<letter>[A-Z]|[a-z](?=\W*+$))"
    r"(?=\W*+$|[,)\]/]| (?:or|and)\b| (?:is|are) (?:both |also )?(?:correct|right))"
)
_LETTER = r"[(\[]?\b(?P<letter>[A-Z])\b(?!['’-]\w)[)\]]?"
_CHOSEN = re.compile(
    r"(?i:\b(?:choose|pick|select|go(?:ing)? with|(?<!not )say|it(?:'s| is| must be| should be)|leaves"
    r"|(?:correct|best|right) (?:option|choice|one)(?: is|:)|^(?:option|choice):):? )"
    r"(?=(?P<sentence>[^\n]+))"
)
_APPROVED = re.compile(
    r"(?:\b([A-Z])\)? or \(?)?\b([A-Z])\b(?:\)|[).:] (?:(?! is )[^.\n,;]){1,40}| \([^()\n]{1,40}\))?"
    r" is (?:the |also )?(?:only )?(?:correct|right|best|answer)\b"
)
_LISTED = re.compile(r"^[-*( ]{0,5}+([A-Z])[.):]", re.MULTILINE)
_MENTION = re.compile(rf"{_NAMED}{_LETTER}|\(([A-Z])\)|^([A-Z])[.):]", re.MULTILINE)
_LAST_WORD = re.compile(rf"(?:^|[:.,]|\b(?:is|so|be))\s*+{_LETTER}\.?$")
_CLAUSE_BREAK = re.compile(r"\n|(?<!\b[A-Z])[.;!?] |, (?=but|so|not|while)| (?=but |not [(A-Z])")
_DENIAL = re.compile(
    r"\b(?:not|neither|wrong|incorrect|false|cannot|rules? out|ruled out|eliminat\w+)\b|n't\b"
)


class ChoiceRule(Rule[str]):
    unreadable = "it is neither an option's letter nor an option's text"

    def read_reference(self, answer: Answer) -> str | None:
        options = _Options(answer.choices)
        text = answer.reference.strip()
        if text in options.letters:
            return text
        return options.with_text(text) or options.read(text, whole_only=True)

    async def check(self, answer: Answer, reference: str) -> Verdict:
        letter = _Options(answer.choices).read(answer.response)
        return Verdict(letter == reference, letter)


class _Options:
    def __init__(self, choices: Sequence[str]) -> None:
        self.letters = set(ascii_uppercase[: len(choices) or None])
        self.texts = {letter: _bare(text) for letter, text in zip(ascii_uppercase, choices, strict=False)}

    def read(self, text: str, *, whole_only: bool = False) -> str | None:
        return final_answer(own_reply(text), self._stated, self._opening if whole_only else self._unstated)

    def with_text(self, text: str) -> str | None:
        bare = _bare(text)
        return next((letter for letter, option in self.texts.items() if option == bare), None)

    def _stated(self, claim: Claim) -> str | None:
        text = _plain(claim.text)
        return self._leading(text) or self.with_text(text) or self._only_mention(without_explanation(text))

    def _opening(self, text: str) -> str | None:
        return self._leading(_first_line(text))

    def _unstated(self, text: str) -> str | None:
        """An answer on the first line may be followed by any length of explanation."""
        first_line, end = _first_line(text), _plain(ending(text))
        for chosen in reversed(list(_CHOSEN.finditer(end))):
            denied = _DENIAL.search(end[max(0, chosen.start() - 16) : chosen.start()].rpartition(".")[2])
            if not denied and (letter := self._leading(chosen["sentence"])):
                return letter
        if approved := _approved(end) & self.letters:
            return _only(approved)
        lists_the_options = len(set(_LISTED.findall(text))) > 1
        is_about_a_letter = re.match(r"(?:Option )?\(?[A-Z]\)? [a-z]", first_line)
        if not (lists_the_options or is_about_a_letter) and (letter := self._leading(first_line)):
            return letter
        last = _LAST_WORD.search(end.rpartition("\n")[2])
        if last and last["letter"] in self.letters and not re.search(r"\b[A-Z]\)?, .?[A-Z]\W*$", end):
            return last["letter"]
        return self.with_text(end) or self.with_text(first_line) or self._only_mention(end)

    def _leading(self, text: str) -> str | None:
        """The letter that `text` opens with, unless it is a word: `A cat`, `a prime`, `I think`."""
        found = _LEADING.match(text.strip())
        if not found:
            return None
        letter, rest = found["letter"].upper(), without_explanation(found["rest"])
        if letter not in self.letters or (rest.strip() and self.with_text(text) not in (None, letter)):
            return None
        named = self.with_text(rest.strip(" -:()"))
        rivals = {rival["letter"].upper() for rival in _RIVAL.finditer(rest)} & self.letters - {letter}
        if (rivals or named not in (None, letter)) and named != letter:
            raise NoSingleAnswer
        is_marked = found["named"] or found["bracket"] or found["closing"] or named
        could_be_a_word = found["letter"] in "AI" or found["letter"].islower()
        return None if could_be_a_word and not is_marked and re.match(r" +(?!is\b)\w", rest) else letter

    def _only_mention(self, text: str) -> str | None:
        """The one option that the text names without denying it."""
        mentioned = set()
        for clause in _CLAUSE_BREAK.split(text):
            if not _DENIAL.search(clause.lower()):
                mentioned |= {found[found.lastindex or 0] for found in _MENTION.finditer(clause)}
                mentioned |= self._texts_within(_bare(clause))
        return _only(mentioned & self.letters)

    def _texts_within(self, clause: str) -> set[str]:
        """Longest first, so that `New York City` does not also name `York`."""
        found = set()
        for letter, text in sorted(self.texts.items(), key=lambda option: -len(option[1])):
            if text and text in clause and (len(text) > 1 or text.isdigit()):
                clause, count = re.subn(rf"(?<![\w./-]){re.escape(text)}(?!\w|[.,/]\d)", "", clause)
                found |= {letter} if count else set()
        return found


def _approved(text: str) -> set[str]:
    """The letters in `B is correct`, and in `A or B is correct`."""
    return {letter for found in _APPROVED.finditer(text) for letter in found.groups() if letter}


def _only(letters: set[str]) -> str | None:
    if len(letters) > 1:
        raise NoSingleAnswer
    return next(iter(letters), None)


def _first_line(text: str) -> str:
    return _plain(text.lstrip(" .,:\n")[:200].partition("\n")[0])


def _plain(text: str) -> str:
    return _MARKUP.sub("", plain_text(text)).strip()


def _bare(text: str) -> str:
    return bare_text(_plain(text))
