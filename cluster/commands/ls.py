"""Lists the runs in a folder and in its subfolders, the newest last."""

from pathlib import Path
from typing import Annotated

from cluster.run.results_location import results_dir
from cluster.terminal.console import say
from cluster.terminal.flags import parse_flags
from cluster.terminal.summary_text import one_line, table
from evalfleet.analysis.figures import dollars, with_interval
from evalfleet.analysis.runs import StoredRun, find_runs
from evalfleet.errors import BadInput
from evalfleet.options import Name, Settings
from evalfleet.options.marks import Mark
from evalfleet.store.folder import Folder

_TITLES = ("run", "task", "model", "started", "status", "scored", "errors", "score [95% interval]", "cost")


class LsOptions(Settings):
    """Options"""

    dir: Annotated[Name | None, Mark.POSITIONAL] = None
    """A folder or an s3:// address. Default: EVALFLEET_RESULTS_DIR, or else ~/evalfleet-results."""


def main(argv: list[str]) -> int:
    options = parse_flags(LsOptions, argv, "evalfleet ls", __doc__)
    root = Folder(options.dir) if options.dir else results_dir()
    if options.dir and root.is_local and not Path(root.location).is_dir():
        raise BadInput(f"{root.location} is not a folder. Give the one that holds your runs.")
    rows = []
    for folder in find_runs(root.location):
        try:
            rows.append(_row(StoredRun.open(folder.location), root))
        except BadInput as error:
            say(f"Left out: {error}")
    if rows:
        print("\n".join(table([_TITLES, *sorted(rows, key=lambda row: row[3])], text_columns=5)))
    else:
        print(f"There are no runs in {one_line(root.location)}.")
    return 0


def _row(run: StoredRun, root: Folder) -> tuple[str, ...]:
    summary = run.summary()
    headline = summary["headline"]
    return (
        run.folder.path("").removeprefix(root.path("")).rstrip("/") or run.name,
        summary["task"],
        summary["model"],
        run.spec.created_at[:16].replace("T", " "),
        summary["status"],
        f"{summary['n']:,}/{summary['total']:,}",
        f"{summary['errors']:,}",
        f"{headline} " * (headline != "accuracy") + with_interval(summary["metrics"][headline]),
        dollars(summary["cost_usd"]),
    )
