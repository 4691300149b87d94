"""Prints models by tasks: each headline metric with its interval, the best, and those tied with the best."""

from typing import Annotated

from cluster.terminal.flags import parse_flags
from cluster.terminal.run_names import locate
from evalfleet.analysis.table import tabulate
from evalfleet.analysis.table_formats import Format, render_table
from evalfleet.options import Name, Settings
from evalfleet.options.marks import Mark


class TableOptions(Settings):
    """Options"""

    runs: Annotated[list[Name], Mark.POSITIONAL]
    """A sweep's folder, or any runs or folders of runs."""
    format: Format = "text"
    """CSV and JSON have a record for each cell."""
    metric: Name | None = None
    """Shown in place of the headline, for the tasks that have it."""


def main(argv: list[str]) -> int:
    options = parse_flags(TableOptions, argv, "evalfleet table", __doc__)
    print(render_table(tabulate([*map(locate, options.runs)], options.metric), options.format))
    return 0
