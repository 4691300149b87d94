"""Writes one self-contained HTML page about one or more runs."""

from typing import Annotated

from cluster.terminal.flags import parse_flags
from cluster.terminal.summary_text import one_line
from evalfleet.analysis.report import render_report
from evalfleet.errors import BadInput
from evalfleet.options import Name, Settings
from evalfleet.options.marks import Mark
from evalfleet.system.paths import user_path


class ReportOptions(Settings):
    """Options"""

    runs: Annotated[list[Name], Mark.POSITIONAL]
    """Folders or s3:// addresses. Later ones are compared with the first."""
    output: Name = "report.html"
    """The file to write."""
    metric: Name | None = None
    """The metric to draw and compare. Default: each run's headline."""


def main(argv: list[str]) -> int:
    options = parse_flags(ReportOptions, argv, "evalfleet report", __doc__, short={"output": "-o"})
    if "://" in options.output:
        raise BadInput("--output: the report is written to a local file. Copy it from there.")
    page, output = render_report(options.runs, options.metric), user_path(options.output).absolute()
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(page, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Cannot write {output} ({error.strerror}). Give another file with -o.") from None
    print(f"Report: {one_line(output)}")
    return 0
