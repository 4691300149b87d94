"""Where a run's folder goes."""

import os
import re
from pathlib import Path

from cluster.terminal.console import say
from evalfleet.store.folder import Folder
from evalfleet.store.spec import RunSpec

_DEFAULT_RESULTS_DIR = "~/evalfleet-results"
# Ray unpacks a job's --working-dir under this folder, and deletes it later.
_JOB_COPY = re.compile(r"/runtime_resources/working_dir_files/[^/]+(?:/|$)")


def results_dir() -> Folder:
    return _lasting(
        os.environ.get("EVALFLEET_RESULTS_DIR") or _DEFAULT_RESULTS_DIR, Folder(_DEFAULT_RESULTS_DIR)
    )


def run_folder(output_dir: str | None, spec: RunSpec) -> Folder:
    if output_dir:
        folder = Folder(output_dir)
        return _lasting(output_dir, results_dir()) if _in_job_copy(folder) else folder
    model = spec.models["model"]["name"].rstrip("/").rpartition("/")[2]
    return results_dir().child(re.sub(r"[^\w.-]+", "-", f"{spec.task}-{model[:80]}-{spec.fingerprint[:8]}"))


def _in_job_copy(folder: Folder) -> bool:
    return folder.is_local and bool(_JOB_COPY.search(folder.location))


def _lasting(location: str, fallback: Folder) -> Folder:
    """The location itself or, if it lies in a job's temporary copy, the same path under `fallback`."""
    folder = Folder(location)
    if not _in_job_copy(folder):
        return folder
    inside = Path(os.path.normpath("/" + _JOB_COPY.split(folder.location)[-1])).relative_to("/")
    moved = fallback.child(str(inside))
    say(f"{location} is inside this job's temporary working copy, so {moved.location} is used instead.")
    return moved
