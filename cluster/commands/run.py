"""`evalfleet run TASK [options]`"""

import inspect

from cluster.run.plan import make_plan
from cluster.runtime.loading import find_task, registered_tasks
from cluster.terminal.flags import parse_flags
from cluster.terminal.following import as_typed, follow_run
from evalfleet.errors import BadInput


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
    follow_run(make_plan(task_class(options)), as_typed("run", argv))
    return 0
