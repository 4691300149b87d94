"""`evalfleet grade`: grades outputs that were made elsewhere."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cluster.cli import COMMANDS, EXIT_INCOMPLETE
from cluster.run.grading import open_grading
from cluster.terminal.console import say
from cluster.terminal.flags import parse_flags
from evalfleet.analysis.figures import count_of, figure, with_interval
from evalfleet.analysis.stats import wilson
from evalfleet.data.files import Row, read_rows
from evalfleet.data.files.choices import read_choices
from evalfleet.grading import Answer, Verdict
from evalfleet.options import GraderOptions
from evalfleet.options.graders import GraderName
from evalfleet.options.marks import Mark

_REASONS_SHOWN = 10


class GradeOptions(GraderOptions):
    """The outputs"""

    file: Annotated[Path, Mark.POSITIONAL]
    """Rows of `response` and `reference`, with `question` and `choices` if there are any."""
    grader: GraderName
    """`math+llm` asks the judge only about answers that the rules reject."""


def main(argv: list[str]) -> int:
    options = parse_flags(GradeOptions, argv, "evalfleet grade", COMMANDS["grade"])
    # Every row is read first, so that a bad one costs no call to a judge.
    rows = list(read_rows(options.file, columns=("response", "reference")))
    answers = [_answer(row, options.grader) for row in rows]
    with open_grading(options, options.grader) as grade_all:
        graded = iter(grade_all([answer for answer in answers if answer]))
    verdicts = [
        next(graded) if answer else Verdict(None, reason="The response is null.") for answer in answers
    ]
    for row, verdict in zip(rows, verdicts, strict=True):
        print(json.dumps(row.original | {"prediction": verdict.prediction, "correct": verdict.correct}))
    _summarize(rows, verdicts)
    if empty := sum(not answer.response.strip() for answer in answers if answer):
        say(f"Empty: {count_of(empty, 'response')}, counted as wrong. Leave out the rows of failed calls.")
    for name in ("prediction", "correct"):
        if any(name in row.original for row in rows):
            say(f"Note: the file's own `{name}` column is replaced in the output.")
    return EXIT_INCOMPLETE if any(verdict.correct is None for verdict in verdicts) else 0


def _answer(row: Row, grader: str) -> Answer | None:
    """None for a null response: that is a failed call, and not a wrong answer."""
    reference = row.text("reference")
    if "response" in row and row["response"] is None:
        return None
    has_choices = grader in ("choice", "llm") and row.filled("choices") and row["choices"] != []
    return Answer(
        response=row.text("response", allow_empty=True),
        reference=reference,
        question=row.text("question") if row.filled("question") else "",
        choices=read_choices(row, ["choices"]).texts if has_choices else (),
    )


def _summarize(rows: Sequence[Row], verdicts: Sequence[Verdict]) -> None:
    decided = [verdict for verdict in verdicts if verdict.correct is not None]
    right = sum(bool(verdict.correct) for verdict in decided)
    invalid = sum(not verdict.correct and verdict.prediction is None for verdict in decided)
    say(f"Correct: {right:,} of {count_of(len(decided), 'graded row')}")
    say(f"Accuracy: {with_interval(wilson(right, len(decided))._asdict())}")
    say(f"Invalid: {figure(invalid / len(decided) if decided else None)}")
    ungraded = [
        (row, verdict) for row, verdict in zip(rows, verdicts, strict=True) if verdict.correct is None
    ]
    if ungraded:
        say(f"Ungraded: {count_of(len(ungraded), 'row')}, left out of the accuracy")
    for row, verdict in ungraded[:_REASONS_SHOWN]:
        say(f"  {row.where}: {' '.join((verdict.reason or '').split())[:300]}")
