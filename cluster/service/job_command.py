"""The shell line of a run's Ray job or, with no task, a sweep's."""

import shlex
import sys
from collections.abc import Mapping
from typing import Any

from cluster.service.settings import ServiceSettings
from cluster.terminal.flags import to_flags

# The `evalfleet` script may not be on the node's PATH. -P keeps the working folder's modules out.
_EVALFLEET = (sys.executable, "-P", "-c", "from cluster.cli import main; main()")


def job_command(settings: ServiceSettings, task: str | None, options: Mapping[str, Any]) -> str:
    """With `exec`, the job's signals and exit code are the driver's own."""
    environment = [f"EVALFLEET_DATA_DIR={settings.data_dir}"] if settings.data_dir else []
    command = ["env", *environment, *_EVALFLEET, *(["run", task] if task else ["sweep"]), *to_flags(options)]
    return f"cd {shlex.quote(str(settings.working_dir))} && exec {shlex.join(command)}"
