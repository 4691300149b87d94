"""Sends runs' metrics to an experiment tracker, or writes a run in lm-eval's files."""

from typing import Annotated, Any, Literal

from cluster.runtime.loading import find_task
from cluster.terminal.flags import parse_flags
from cluster.terminal.run_names import locate
from evalfleet.analysis.figures import one_line
from evalfleet.analysis.table import open_runs
from evalfleet.analysis.trackers import export
from evalfleet.errors import BadInput
from evalfleet.options import Name, Settings
from evalfleet.options.marks import Mark
from evalfleet.system.paths import user_path


class ExportOptions(Settings):
    """Options"""

    run: Annotated[Name, Mark.POSITIONAL]
    """A run, a sweep, or a folder of runs."""
    to: Literal["mlflow", "wandb", "lm-eval"]
    """A tracker takes its address from its own variables, such as MLFLOW_TRACKING_URI or WANDB_PROJECT."""
    output: Name | None = None
    """The folder for lm-eval's results_*.json and samples_*.jsonl."""


def main(argv: list[str]) -> int:
    options = parse_flags(ExportOptions, argv, "evalfleet export", __doc__, short={"output": "-o"})
    location = locate(options.run)
    if options.to == "lm-eval":
        lines = _to_lm_eval(location, options.output)
    elif options.output:
        raise BadInput(f"-o goes with --to lm-eval. {options.to} takes its address from its own variables.")
    else:
        lines = export([location], options.to)
    print("\n".join(map(one_line, lines)))
    return 0


def _to_lm_eval(location: str, output: str | None) -> list[str]:
    if not output or "://" in output:
        raise BadInput("--to lm-eval writes to a local folder: give it with -o.")
    runs = [run for run in open_runs([location]) if run.spec.task.startswith("lm-eval/")]
    if not runs:
        raise BadInput(f"{location} holds no run of an lm-eval/ task, and only those have lm-eval's form.")
    written = []
    try:
        for run in runs:
            task: Any = find_task(run.spec.task)
            written += task.export(run.folder.location, user_path(output))
    except OSError as error:
        raise BadInput(f"Cannot write to {output} ({error.strerror}). Give another folder with -o.") from None
    return [*map(str, written)]
