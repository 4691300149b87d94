"""The `choice` grader: the answer is the option, or all the options, that the reference names."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from evalfleet.grading import Answer, Verdict
from judge.rules.boxes import find_boxes
from judge.rules.claims import Claim, NoSingleAnswer, T, ending, final_answer, without_explanation
from judge.rules.options import NAMED, WORKING, Options, plain
from judge.rules.reply import own_reply
from judge.rules.rule import Rule

_LETTER = r"[(\[]?\b(?P<letter>[A-Z]{1,2})\b(?!['’-]\w)[)\]]?"
_LABEL = r"^[-*( ]{0,5}+([A-Z]{1,2})[.):]"
_CHOSEN = re.compile(
    r"(?i:\b(?:choose|pick|select|go(?:ing)? with|(?<!not )say|it(?:'s| is| must be| should be)|leaves"
    r"|(?:correct|best|right) (?:option|choice|one|statement)(?: is|:)|^(?:option|choice):)(?::\s++| ))"
    r"(?=(?P<sentence>[^\n]++)(?!\n[-*( ]{0,5}[A-Z][.)]))"
)
_APPROVED = re.compile(
    r"(?:\b([A-Z]{1,2})\)? or \(?)?\b([A-Z]{1,2})\b"
    r"(?:\)|[).:] (?:(?! is )[^.\n,;]){1,40}| \([^()\n]{1,40}\))?"
    r"(?: is (?:the |also )?(?:only )?(?:correct|right|best|answer)\b| [选選]?[项項]?是?正[确確])"
)
_LISTED = re.compile(_LABEL, re.MULTILINE)
_MENTION = re.compile(rf"{NAMED}{_LETTER}|\(([A-Z]{{1,2}})\)|^([A-Z]{{1,2}})[.):]", re.MULTILINE)
_LAST_WORD = re.compile(rf"(?:^|[:.,]|\b(?:is|so|be))\s*+{_LETTER}\.?$")
_CLAUSE_BREAK = re.compile(r"\n|。|(?<!\b[A-Z])[.;!?] |, (?=but|so|not|while)| (?=but |not [(A-Z])")
_DENIAL = re.compile(
    r"\b(?:not|neither|wrong|incorrect|false|cannot|rules? out|ruled out|eliminat\w+)\b"
    r"|\b(?:falsch|incorre[ct]+[ae])\b|n't\b|不|错"
)
_UNDECIDED = re.compile(
    r"\b(?:next|now|then),? (?:we|i|let)\b(?! (?:get|have|find|see|obtain) (?!to))"
    r"|\b(?:we|i) (?:\w+ )?(?:needs?|have|had) to\b|\blet(?:'s| us| me)\b(?! know| explain)"
    r"|\b(?:start|begin)\w* (?:from|with|by)\b|\b(?:between|from) \d\S*(?: \S+)? (?:and|to) \d"
    r"|\bstill (?:ha|need)"
    r"|(?:\bnone of|\bnot|n't) (?:\w+ ){0,4}(?:options?|choices?|listed|offered|these|above)\b(?! \(?[a-z]\b)"
    r"|\bno (?:\w+ )?(?:option|choice|answer|way to)\b|\?$"
    r"|\b(?:not (?:sure|enough)|unable|insufficient|unclear|impossible to|more info\w+|please provide)\b"
    r"|(?:n't|not) (?:be )?(?:know|tell|say|decide|choose|determine|answer)"
    r"|\banswer(?: is|:) (?:missing|n/a|none\W*$|[e-z]\W*$)|\b(?:options|choices) are:"
    r"|(?<!other )(?<!remaining )\b(?:options|choices) (?:are|seem)(?: \w+){0,2} (?:wrong|incorrect)"
)
_PREMISE = re.compile(
    r"(?i:\b(?:are given|let (?:\w+ ){1,2}be|suppose|assume|whether|(?:problem|question) (?:states|says))"
    r"|^(?:if|consider|given(?=:)))\b"
    r"(?P<clause>(?:(?! then )[^,]|,\d)*+)"
    r"|\b(?:(?:more|less) than|at (?:least|most))(?P<bound> \d\S*(?: \w+)?)"
)
_LAST_VALUE = re.compile(r"(?:=|\b(?:is|are|(?!times|plus|minus)[a-z]+[^\Ws]s)) \$?\d\S*(?: \w+)?\.?$")
_RESULT = re.compile(r"(?:=|\b(?:so|therefore|thus|hence|leaves|gives|gets?)\b).{0,80}\d")
_BROKEN_OFF = re.compile(r"(?:[,:=+(×*/-]| (?:the|an?|of|to|by|and|or|in|on|for|with|is|are|that|some|we))$")
_FIRST_PART = re.compile(r"\(?([aA])[.)] +(?=\S)(?!(?:because|since|as|is)\b)")
_BOXED_LETTER = re.compile(
    r"\W*(?i:(?:option|choice) )?\(?([A-Z]{1,2}|[a-z])(?:$|[).:]|,(?: ?[A-Z],?)+$| [a-z(]{2})"
)
_LONGEST_VALUE = 12
_JOINER = r"(?:[\s,;/&+()\[\].'\"]|\b(?i:and|both|only|options?|choices?)\b)"


class ChoiceRule(Rule[Sequence[str]]):
    unreadable = "it is neither an option's letter nor an option's text"

    def read_reference(self, answer: Answer) -> Sequence[str] | None:
        options, text = _Reader(answer.choices), answer.reference.strip()
        if text in options.letters:
            return [text]
        if letter := options.with_text(text):
            return [letter]
        # Without options any letter is one, and a word such as YES would pass for three.
        is_a_word = not answer.choices and re.fullmatch("[A-Z]*[K-Z][A-Z]*", text[:30])
        if not is_a_word and (several := options.listed(text)):
            return _in_order(several)
        return [letter] if (letter := options.read(text, whole_only=True)) else None

    def problem(self, answer: Answer) -> str | None:
        return "the question has only one option" if len(answer.choices) == 1 else super().problem(answer)

    async def grade(self, answer: Answer) -> Verdict:
        return self.ungraded(answer) if len(answer.choices) == 1 else await super().grade(answer)

    async def check(self, answer: Answer, reference: Sequence[str]) -> Verdict:
        options = _Reader(answer.choices, reference)
        if len(reference) > 1:
            letters = _in_order(options.read_several(answer.response))
            return Verdict(letters == reference, ", ".join(letters) if letters else None)
        letter = options.read(answer.response)
        is_letter = answer.reference.strip() in options.letters
        twins = [] if is_letter else options.all_with_text(answer.reference)
        return Verdict(letter in (twins or reference), letter)


class _Reader(Options):
    def read(self, text: str, *, whole_only: bool = False) -> str | None:
        return self._final(own_reply(text), self._stated, self._opening if whole_only else self._unstated)

    def read_several(self, text: str) -> set[str] | None:
        """Options on lines of their own, one after another, are one list."""
        reply = re.sub(rf"(?m)({_LABEL}.*+)\n(?=[-*( ]{{0,5}}[A-Z]{{1,2}}[.):])", r"\1, ", own_reply(text))
        return self._final(reply, lambda claim: self._all_named(plain(claim.text)), self._all_unstated)

    def _final(
        self, reply: str, stated: Callable[[Claim], T | None], unstated: Callable[[str], T | None]
    ) -> T | None:
        """A box that holds no letter may be only a step of the working."""
        boxes, by_box = find_boxes(reply), final_answer(reply, stated, unstated)
        if not boxes or not boxes[-1].closed:
            return by_box
        working = [box for box in boxes if not self._opens_with_letter(box.content)]
        if not working:
            return by_box
        if working[-1] is boxes[-1]:
            after = final_answer(reply[boxes[-1].end :], stated, _nothing if by_box else unstated)
            by_box = after or by_box
        if by_box or len(working) == len(boxes):
            return by_box or final_answer(reply[: boxes[0].start], stated, _nothing)
        aside = [box for box in working if not self.with_text(box.content)]
        edges = [0, *(edge for box in aside for edge in (box.start, box.end)), len(reply)]
        kept = (reply[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        return final_answer("…".join(kept), stated, _nothing)

    def _opens_with_letter(self, text: str) -> bool:
        found = _BOXED_LETTER.match(plain(text))
        return found is not None and found[1].upper() in self.letters

    def listed(self, text: str) -> set[str]:
        """The letters of `A, C`, `(a) and (c)` or `AC`, if it is nothing but several letters."""
        words = re.sub(f"{_JOINER}+", " ", text).upper().split()
        is_run = len(words) == 1 and words[0] not in self.letters and words[0] in text
        letters = list(words[0]) if is_run else words
        return set(letters) if 1 < len(letters) == len(self.letters.intersection(letters)) else set()

    def _all_named(self, text: str) -> set[str] | None:
        named = self.listed(text)
        for clause in [] if named else _CLAUSE_BREAK.split(re.split(r"\b(?:because|since)\b", text)[0]):
            by_text, rest = self.within(clause)
            if re.search(r"\b(?:or|maybe|perhaps|possibly)\b", rest):
                raise NoSingleAnswer
            if not _DENIAL.search(rest.lower()):
                letters = re.findall(r"\b(?![AI] (?!and|is|are)[a-z]|I')[A-Z]{1,2}\b", rest)
                named |= by_text | self.letters.intersection(letters)
        return named or None

    def _all_unstated(self, text: str) -> set[str] | None:
        clauses = _CLAUSE_BREAK.split(plain(ending(text)))
        approving = [clause for clause in clauses if re.search(r"\b(?:correct|right|true)\b", clause)]
        chosen = self.listed(_first_line(text)) or self._all_named("\n".join(approving))
        return chosen or (None if _UNDECIDED.search(clauses[-1].lower()) else self._all_named(clauses[-1]))

    def _stated(self, claim: Claim) -> str | None:
        text = plain(claim.text)
        sentence = without_explanation(text).removesuffix(".") + "."
        named = self.leading(text) or self.with_text(text) or self._only_mention(sentence)
        return named or self.with_amount(sentence[:-1])

    def _opening(self, text: str) -> str | None:
        return self.leading(_first_line(text))

    def _unstated(self, text: str) -> str | None:
        """An answer on the first line may be followed by any length of explanation."""
        text, is_in_parts = self._without_part_label(text)
        first_line, end = _first_line(text), plain(ending(text))
        for chosen in reversed(list(_CHOSEN.finditer(end))):
            denied = _DENIAL.search(end[max(0, chosen.start() - 16) : chosen.start()].rpartition(".")[2])
            if not denied and (letter := self.leading(chosen["sentence"])):
                return letter
        if approved := _approved(end) & self.letters:
            return _only(approved)
        lists_the_options = len(self.letters.intersection(_LISTED.findall(text))) > 1
        is_about_a_letter = re.match(r"(?:Option )?\(?[A-Z]\)? [a-z]", first_line)
        may_open_with_it = not (lists_the_options or is_about_a_letter or is_in_parts)
        if may_open_with_it and (letter := self.leading(first_line)):
            return letter
        last = _LAST_WORD.search(end.rpartition("\n")[2])
        if last and last["letter"] in self.letters and not re.search(r"\b[A-Z]\)?, .?[A-Z]\W*$", end):
            return last["letter"]
        by_line = self._closing_option(end, lists_the_options)
        return by_line or self.with_text(end) or self.with_text(first_line) or self._only_mention(end)

    def _without_part_label(self, text: str) -> tuple[str, bool]:
        """`a) The speed is 7. b) The time is 9.` answers a question in parts, and chooses nothing."""
        start = text.lstrip(" *#\n")
        label = _FIRST_PART.match(start.replace("**", "  ", 1))
        if not label or "A" in self.within(_first_line(start[label.end() :]).partition(". ")[0])[0]:
            return text, False
        rest, has_second = start[label.end() :], re.search(r"(?<![^\s*])\(?[bB][.)]\** ", start)
        if label[1] == "A" and has_second:
            return text, True
        is_part = label[1] == "a" and (has_second or re.match(r"\S+ \S+ \S", rest))
        is_part = is_part or WORKING.match(rest) or _BROKEN_OFF.search(rest[-20:])
        return (rest, True) if is_part else (text, False)

    def _closing_option(self, text: str, lists_the_options: bool) -> str | None:
        """An option quoted on the last line, unless that only ends a list of them."""
        before, _, line = text.rpartition("\n")
        lead = _CLAUSE_BREAK.split(before.rstrip())[-1].rpartition(", ")[2]
        label = _LISTED.match(line)
        if not label or _LISTED.match(before.rstrip().rpartition("\n")[2]) or _DENIAL.search(lead.lower()):
            return None
        is_announced = lead.endswith((":", " is")) or not lists_the_options
        is_quoted = label[1] in self.all_with_text(line[label.end() :])
        return label[1] if is_announced and is_quoted and not _UNDECIDED.search(lead.lower()) else None

    def _only_mention(self, text: str) -> str | None:
        """The one option that the text names, unless it denies it, works on beyond it, or gives up."""
        mentioned: set[str] = set()
        is_settled = is_a_number = False
        clauses = list(filter(None, _CLAUSE_BREAK.split(text)))
        for number, (lead, clause) in enumerate(pairwise(["", *clauses]), 1):
            by_text, rest = self.within(clause)
            named = self._asserted(clause, by_text)
            # The `not` of a long option is that option's own.
            own_words = rest if len(clause) - len(rest) > _LONGEST_VALUE else clause
            lower = (f"{lead} {own_words}" if lead.endswith(":") else own_words).lower()
            is_unfinished = _BROKEN_OFF.search(clause) or (not named and re.search(r" \w+ \w+$", clause))
            has_a_number = re.findall(r"\d", clause) != re.findall(r"\d", rest)
            is_outdone = (is_a_number and not named and _RESULT.search(lower)) or (
                (has_a_number or (is_a_number and not named)) and self._ends_on_another_value(clause)
            )
            if _UNDECIDED.search(lower) or is_outdone or (is_unfinished and number == len(clauses)):
                is_settled = False
            elif named and not _DENIAL.search(lower):
                mentioned |= named
                is_settled, is_a_number = True, has_a_number
        letter = _only(mentioned)
        return letter if is_settled else None

    def _asserted(self, clause: str, by_text: set[str]) -> set[str]:
        """An option that is only given or supposed is not chosen."""
        named = by_text | _mentioned(clause)
        if named and (premise := _PREMISE.search(clause)):
            inside = premise["clause"] or premise["bound"] or ""
            outside = clause.replace(premise[0], "")
            supposed = self.within(inside)[0] | _mentioned(inside)
            named -= supposed - self.within(outside)[0] - _mentioned(outside)
        return named & self.letters

    def _ends_on_another_value(self, clause: str) -> bool:
        value = _LAST_VALUE.search(clause := without_explanation(clause))
        return value is not None and self.within(clause)[1].endswith(value[0])


def _mentioned(text: str) -> set[str]:
    return {found[found.lastindex or 0] for found in _MENTION.finditer(text)}


def _approved(text: str) -> set[str]:
    """The letters in `B is correct`, and in `A or B is correct`."""
    return {letter for found in _APPROVED.finditer(text) for letter in found.groups() if letter}


def _only(letters: set[str]) -> str | None:
    if len(letters) > 1:
        raise NoSingleAnswer
    return next(iter(letters), None)


def _nothing(_: str) -> None:
    return None


def _in_order(letters: set[str] | None) -> list[str] | None:
    return sorted(letters, key=lambda letter: (len(letter), letter)) if letters else None


def _first_line(text: str) -> str:
    return plain(text.lstrip(" .,:\n")[:200].partition("\n")[0])
