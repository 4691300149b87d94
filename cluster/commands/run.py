"""`evalfleet run TASK [options]`"""

import inspect
import shlex
import sys

from cluster.run.driver import execute
from cluster.run.plan import make_plan
from cluster.runtime.loading import find_task, registered_tasks
from cluster.terminal.flags import parse_flags
from cluster.terminal.summary_text import render_summary
from evalfleet.errors import BadInput, Halt


def main(argv: list[str]) -> int:
    if not argv or argv[0].startswith("-"):
        usage = f"evalfleet run TASK [options], with one of {', '.join(registered_tasks())}, or module:Class"
        if argv[:1] not in (["-h"], ["--help"]):
            raise BadInput(f"Name a task: {usage}")
        print(f"usage: {usage}")
        return 0
    name, *flags = argv
    task_class = find_task(name)
    about = inspect.cleandoc(task_class.__doc__ or "")
    options = parse_flags(task_class.options_class, flags, f"evalfleet run {name}", about)
    outcome = execute(make_plan(task_class(options)))
    if isinstance(outcome.cause, BadInput):
        raise outcome.cause
    if outcome.summary:
        print(render_summary(outcome.summary, outcome.location), flush=True)
    if outcome.cause:
        as_module = sys.orig_argv[1:2] == ["-m"] and sys.orig_argv[2].startswith("tasks.")
        command = ["python", *sys.orig_argv[1:]] if as_module else ["evalfleet", "run", *argv]
        raise Halt(f"{outcome.cause}\nTo resume: {shlex.join(command)}")
    return 0
