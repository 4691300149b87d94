"""Prints the summary of a run, which may be live or partial, or lists some of its samples."""

import textwrap
from collections.abc import Iterator
from typing import Annotated

import numpy as np

from cluster.terminal.flags import parse_flags
from cluster.terminal.summary_text import one_line, render_summary
from evalfleet.analysis.figures import count_of
from evalfleet.analysis.rows import Rows, natural_order
from evalfleet.analysis.runs import StoredRun
from evalfleet.options import Name, Settings
from evalfleet.options.marks import Mark
from evalfleet.system.text import printable

_TEXTS = ("input", "response", "prediction", "reference", "grader_reason", "error")
_LONGEST = 2000


class ShowOptions(Settings):
    """Options"""

    run: Annotated[Name, Mark.POSITIONAL]
    """A folder or an s3:// address."""
    wrong: bool = False
    """List the samples that were scored as wrong."""
    errors: bool = False
    """List the samples that failed, or could not be graded."""
    truncated: bool = False
    """List the samples that the token limit cut off."""


def main(argv: list[str]) -> int:
    options = parse_flags(ShowOptions, argv, "evalfleet show", __doc__)
    run = StoredRun.open(options.run)
    if not (options.wrong or options.errors or options.truncated):
        print(render_summary(run.summary(), run.folder.location))
        return 0
    rows = Rows(run.samples(["sample_id", "repeat", "status", "correct", "finish_reason", *_TEXTS]))
    chosen = rows.where(
        (options.wrong & (rows.numbers("correct") == 0))
        | (options.errors & (rows["status"] != "ok"))
        | (options.truncated & (rows["finish_reason"] == "length"))
    )
    for sample in _samples(chosen, run.spec.repeats > 1):
        print(sample, end="\n\n")
    print(f"{len(chosen):,} of {count_of(len(rows), 'stored sample')}")
    return 0


def _samples(rows: Rows, has_repeats: bool) -> Iterator[str]:
    keys = list(zip(rows["sample_id"], rows["repeat"], strict=True))
    outcomes = np.where(rows["status"] == "ok", np.where(rows["correct"], "right", "wrong"), rows["status"])
    cut_off = rows["finish_reason"] == "length"
    texts = {name: rows[name] for name in _TEXTS}
    for at in sorted(range(len(rows)), key=lambda at: natural_order(keys[at])):
        sample_id, repeat = keys[at]
        title = f"Sample {one_line(sample_id)}" + f", repeat {repeat}" * has_repeats
        fields = [_field(name, column[at]) for name, column in texts.items() if column[at] is not None]
        yield "\n".join([f"{title}: {outcomes[at]}" + ", cut off" * bool(cut_off[at]), *fields])


def _field(name: str, text: str) -> str:
    """Indented, so that no line of a model's can pass for one of ours."""
    if len(text) > _LONGEST:
        half = _LONGEST // 2
        text = f"{text[:half]}\n[{len(text) - _LONGEST:,} characters left out]\n{text[-half:]}"
    return f"  {name:<15}{textwrap.indent(printable(text.strip()), ' ' * 17).lstrip()}".rstrip()
