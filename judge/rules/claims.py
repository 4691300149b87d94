"""Finding the answer that a reply finally commits to. Each grader brings its own way to read one.

Model output can be long and degenerate, so every pattern here takes linear time, and graders read
at most `LONGEST_ANSWER` characters closely: a claim, or the `ending` of the prose.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from judge.rules.boxes import Box, find_boxes

T = TypeVar("T")

LONGEST_ANSWER = 1000
NO_TITLE = r"(?<!\b[SDM][trs])(?<!\bMrs)"
"""Before a full stop, so that `Mr. Lee` ends no sentence."""
_MOST_MARKERS = 20


class NoSingleAnswer(Exception):
    """The reply ends on something that is not one answer: a hedge, a range, a cut-off box."""


class Claim(NamedTuple):
    text: str
    """What a box holds, or the sentence after a marker such as `The answer is`."""
    end: int
    boxed: bool = False


# These patterns read lower-case text, which is several times as fast as ignoring case.
_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ’", "abcdefghijklmnopqrstuvwxyz'")
_MARKER = re.compile(
    r"answers?(?: to (?:the|this|your) (?:question|problem))?[*_\"]{0,3}"
    r"(?: (?:is|are|would be|should be|must be|will be)\b[*_]{0,2} ?:?| ?[:：=>]"
    r"| [-–—](?= [*(]*+[a-j]\W*+$)|[ ]*+(?=\n))"
    r"|####(?<!#####)(?<!# ####)(?! ?#| *+\d{1,2}[.)] +[a-z*])|\na:(?= *+[-$.\d])"
)
_MARKER_WORDS = ("answer", "####", "\na:")
"""Finding the first of these is quicker than running the pattern up to it."""
_NOT_ASSERTED = re.compile(
    r"(?:\b(?:if|whether|suppose|assume|thought)|(?:n't|not|might|may) (?:think|believe|say))"
    r" (?:that )?(?:the|my|our) (?:\w+ )?$"
    r"|\b(?:wrong|incorrect|tempting|naive) $|</$"
)
_EMPHATIC = ("final ", "correct ", "corrected ", "right ")
_LEAD_IN = re.compile(r"(?:[\s:]|\\q?quad\b|\\[ ,;\\]\s|[*_]{2}(?=\s)|(?<=\n)[-•*] )*+")
_DISPLAY = re.compile(r"\$\$.*?\$\$|\\\[.*?\\\]", re.DOTALL)
# "St. Louis", "B. Paris" and "5. Or maybe 6" each stay in one piece.
_SENTENCE_END = re.compile(
    rf"\n(?!\s*+[Oo]r\b)|</|[。！]|(?<!\b[A-Z]){NO_TITLE}\. +(?!Or\b)(?=[A-Z(*])"
    r"|[,.!…—] ?(?=(?i:no\W{1,3}(?:wait|it)|wait|actually|sorry|oops|i mean)\b)"
)
_NUMBERED_STEPS = re.compile(r"\**1[.)] .*\n\**2[.)] ", re.DOTALL)
_IN_WORDS = re.compile(r"[A-Za-z']{2,} \S+ \S+ ")
SECOND_THOUGHT = re.compile(
    r"\b(?:wait|hmm|wrong|incorrect|mistake|error|actually|oops|correction|instead|no,|second thought"
    r"|re-?(?:do|check|count|calculat|comput|consider))"
)
_WRONG = (
    r"(?:that|this|which)"
    r"(?:(?:'s| is| was) (?:wrong|incorrect|a mistake)"
    r"|(?:'s not| (?:is|does)(?:n't| not)) (?:\w+ )?(?:right|correct))"
)
_RETRACTION = re.compile(
    rf"(?P<outright>^[^\d\n]{{0,20}}?\s*+{_WRONG}|\b(?:wait|no|hmm|oops|actually|sorry)\W{{1,3}}{_WRONG})"
    r"|\bwait\b[^\n]{0,60}?(?=it should be|so it(?:'s| is))|\bactually, (?!let|to |yes|i should|the answer)"
    r"|(?<!if )(?<!whether )\b(?:i made an? (?:\w+ )?(?:mistake|error)"
    r"|i (?:was wrong|miscounted|miscalculated|misread|forgot|meant?\b)"
    r"|scratch that|correction:|wait\W{1,3}no\b|no\W{1,3}wait\b|oops\b"
    r"|(?:actually|wait|no|sorry),? (?=it(?:'s| is| should be) \W{0,3}(?:\d|[a-j]\b)|\S*\d\W{0,3}$))"
)
# Every retraction holds one of these, and looking for them is far quicker.
_RETRACTION_HINTS = (
    "wrong", "correct", "right", "mis", "error", "forgot", "i mean", "scratch", "wait", "oops",
    "actually", "sorry", "no,", "no ",
)  # fmt: skip
_EXPLANATION_HEADING = re.compile(r"\n[ #*]{0,6}(?:explanation|justification)\**[:\n]")
_FILLER = r"[\s$,;.&*]|\\[()\[\], ;]|\\q?quad|\\text|[{}]|and|or|[a-z](?:_\w)? ?="
_JOINED = re.compile(
    rf"(?:{_FILLER})*+|[^.\n]{{0,20}}\.?\s*+\b(?:or|alternatively|and the (?:second|other))\b[^.\n]{{0,25}}"
)
_EMPTY_BOX = re.compile(r"\\(?:boxed|fbox)\s*+(?:\{\s*+\}|\{?\s*+\Z)")
_ABOUT_THE_FORMAT = re.compile(
    r"\b(?:in|within|inside|into|us(?:e|ing)|with|the|as asked)\W*$"
    r"|\b(?:enclose|wrap|format|instruct|request)|放"
)
_LEADS_TO_A_RESULT = re.compile(r"(?:\b(?:is|are|be|gets?|gives)|=)[\s$:\\(\[]*$")
_NEGATED = re.compile(r"\b(?:not|rather than|instead of) [$\\( ]*$")
_DOUBTED = re.compile(r"[^.\n]{0,20}[. ]{1,2}\(?or (?:maybe|perhaps|possibly|it (?:could|might) be)\b")
_RIVAL_INTEGER = re.compile(r"[$,]{0,2} or \$?(-?\d+)\$?\.?(?:\n|$)")
_EXPLANATION = re.compile(
    r",? (?:because|since|which|where|when|given|i\.e\.|as (?:shown|required|expected|the|it|we))\s"
    r"|,? \(?(?:and |but )?(?:not|rather than)\s|, as\s| [—–] ?(?=[a-z]{2})|; (?=[a-z]{2})"
)


def final_answer(
    reply: str, stated: Callable[[Claim], T | None], unstated: Callable[[str], T | None]
) -> T | None:
    """The last claim that `stated` can read or, without one, what `unstated` makes of the prose."""
    lower = reply.lower() if reply.isascii() else reply.translate(_LOWER)
    try:
        for claim in _claims(reply, lower):
            answer = stated(claim)
            if answer is None and not claim.boxed:
                continue
            if not (retraction := _last_retraction(lower[claim.end :])):
                return answer
            corrected = unstated(reply[claim.end + retraction.end() :])
            return corrected or (None if retraction["outright"] else answer)
        if retraction := _last_retraction(lower):
            return unstated(reply[retraction.end() :]) or (
                None if retraction["outright"] else unstated(reply)
            )
        explanation = _EXPLANATION_HEADING.search(lower)
        return (unstated(reply[: explanation.start()]) if explanation else None) or unstated(reply)
    except NoSingleAnswer:
        return None


def without_explanation(sentence: str) -> str:
    """`18, because 9 * 2 = 18` is `18`."""
    return _EXPLANATION.split(sentence, maxsplit=1)[0]


def ending(text: str) -> str:
    """Whole words only, so that the tail of a long number is not taken for a number."""
    return text if len(text) <= LONGEST_ANSWER else re.sub(r"^\S+", "", text[-LONGEST_ANSWER:])


def _last_retraction(lower: str) -> re.Match[str] | None:
    """Such as `I made a mistake`. Only an `outright` one withdraws an answer that nothing replaces."""
    if not lower or not any(hint in lower for hint in _RETRACTION_HINTS):
        return None
    return max(_RETRACTION.finditer(lower), key=re.Match.end, default=None)


def _claims(reply: str, lower: str) -> Iterator[Claim]:
    """Best first. Words after a box usually only restate it, so they need a reason to overrule it."""
    boxes = [
        box for box in find_boxes(reply) if not _NEGATED.search(lower[max(0, box.start - 16) : box.start])
    ]
    after = boxes[-1].end if boxes else 0
    if blank := _blank_answer(lower, [box for box in boxes if box.content]):
        boxes, after = [], blank.end()
    doubt = SECOND_THOUGHT.search(lower, after) if boxes else None
    first = min((at for word in _MARKER_WORDS if (at := lower.find(word, after)) >= 0), default=len(lower))
    for marker in reversed(list(_MARKER.finditer(lower, first))[-_MOST_MARKERS:]):
        before = lower[max(0, marker.start() - 40) : marker.start()]
        if marker[0].startswith("answer") and _NOT_ASSERTED.search(before):
            continue
        emphatic = marker[0] == "####" or before.endswith(_EMPHATIC)
        if not (claim := _sentence_after(reply, marker, emphatic)):
            continue
        has_reason = emphatic or (doubt and doubt.start() < marker.start())
        if not boxes or (has_reason and not _only_describes(claim, boxes[-1])):
            yield claim
    if blank:
        raise NoSingleAnswer
    if boxes:
        yield _boxed_claim(lower, boxes)


def _blank_answer(lower: str, boxes: list[Box]) -> re.Match[str] | None:
    """An empty last box withdraws what came before, unless the model is looping or echoes the prompt."""
    after = boxes[-1].end if boxes else 0
    if "box" not in lower or not (blanks := list(_EMPTY_BOX.finditer(lower, after))):
        return None
    gap = lower[after : blanks[-1].start()]
    if not boxes and (
        re.search(r"\w", lower[blanks[-1].end() :]) or not _LEADS_TO_A_RESULT.search(gap[-20:])
    ):
        return None
    is_looping = len(boxes) > 1 and boxes[-1].content == boxes[-2].content and not SECOND_THOUGHT.search(gap)
    is_echo = _ABOUT_THE_FORMAT.search(re.split(r"[.\n]", gap[-80:])[-1])
    return None if is_looping or is_echo else blanks[-1]


def _only_describes(claim: Claim, box: Box) -> bool:
    """Such as `about 1.41` or `minimal`, after a box that holds a value."""
    return bool(re.match(r"\W*?(?:≈|(?<!\\)[A-Za-z]{3})", claim.text) and re.search(r"\d", box.content))


def _sentence_after(reply: str, marker: re.Match[str], emphatic: bool) -> Claim | None:
    lead_in = _LEAD_IN.match(reply, marker.end())
    start = lead_in.end() if lead_in else marker.end()
    window = reply[start : start + LONGEST_ANSWER]
    if _NUMBERED_STEPS.match(window):
        return None
    if window.isdigit() and len(window) < LONGEST_ANSWER:
        return Claim(window, start + len(window))
    if display := _DISPLAY.match(window):
        return Claim(display[0], start + display.end())
    end = _SENTENCE_END.search(window)
    if not end and len(window) == LONGEST_ANSWER:
        return None
    sentence, rest = (window[: end.start()], window[end.end() :]) if end else (window, "")
    is_heading = marker[0] == "####" and rest and re.match(r"\W*[A-Za-z]{2}", sentence)
    # A plain `Answer:` may only label a worked solution, whose first step is not its result.
    is_step = "=" in rest if "=" in sentence else _IN_WORDS.match(sentence) and re.search(r"\d", rest)
    opens_the_working = is_step and " is" not in marker[0] and not emphatic
    return None if is_heading or opens_the_working else Claim(sentence.strip(), start + len(sentence))


def _boxed_claim(lower: str, boxes: list[Box]) -> Claim:
    """Boxes that stand side by side are one list: all the solutions, or a hedge."""
    if not boxes[-1].closed:
        cut = boxes.pop()
        repeats = boxes and boxes[-1].content.startswith(cut.content)
        if not repeats or SECOND_THOUGHT.search(lower, boxes[-1].end):
            raise NoSingleAnswer
    run = [boxes.pop()]
    while boxes and _side_by_side(lower[boxes[-1].end : run[-1].start]):
        run.append(boxes.pop())
    contents = [box.content for box in reversed(run)]
    if (rival := _RIVAL_INTEGER.match(lower, run[0].end)) and contents[-1].lstrip("-").isdigit():
        contents.append(rival[1])
    text = ", ".join(dict.fromkeys(contents))
    if len(text) > LONGEST_ANSWER or _DOUBTED.match(lower, run[0].end):
        raise NoSingleAnswer
    return Claim(text, run[0].end, boxed=True)


def _side_by_side(gap: str) -> bool:
    return bool(_JOINED.fullmatch(gap)) and "rather" not in gap and not SECOND_THOUGHT.search(gap)
