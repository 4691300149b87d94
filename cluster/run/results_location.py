"""Where a run's folder goes."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from evalfleet.errors import BadInput
from evalfleet.store import layout, resuming
from evalfleet.store.folder import Folder
from evalfleet.store.lease import is_live
from evalfleet.system.digests import digest
from evalfleet.system.log import say

if TYPE_CHECKING:
    from cluster.run.plan import Plan

_DEFAULT_RESULTS_DIR = "~/evalfleet-results"
# Ray unpacks a job's --working-dir under this folder, and deletes it later.
_JOB_COPY = re.compile(r"/runtime_resources/working_dir_files/[^/]+(?:/|$)")


def results_dir() -> Folder:
    return _lasting(
        os.environ.get("EVALFLEET_RESULTS_DIR") or _DEFAULT_RESULTS_DIR, Folder(_DEFAULT_RESULTS_DIR)
    )


def output_folder(output_dir: str) -> Folder:
    folder = Folder(output_dir)
    return _lasting(output_dir, results_dir()) if _in_job_copy(folder) else folder


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text)


def place_of(plan: "Plan") -> tuple[Folder, Folder | None]:
    """A plan's folder, and another run whose rows it can take."""
    spec = plan.spec
    if output_dir := plan.task.options.output_dir:
        return output_folder(output_dir), plan.source
    results, model = results_dir(), spec.models["model"]["name"].rstrip("/").rpartition("/")[2]
    stem = folder_name(f"{spec.task}-{model[:80]}-")
    folder = results.child(stem + spec.fingerprint[:8])
    try:
        stored = layout.read_spec(folder)
        # The fingerprint is format 1's, which did not tell all settings apart.
        if stored and (changed := resuming.other_settings(folder, stored, spec, plan.grows_from)):
            asked = {name: now for name, (_, now) in changed.items()}
            folder = results.child(stem + digest([spec.fingerprint, asked])[:8])
        if folder.exists(layout.SPEC):
            return folder, None
        return folder, _smaller_run(
            plan, [results.child(name) for name in results.names() if name[:-8] == stem]
        )
    except OSError as error:
        raise BadInput(f"Cannot write results to {folder.location}: {error}") from None


def _smaller_run(plan: "Plan", folders: list[Folder]) -> Folder | None:
    """It is copied, not grown in place, since its own command has to go on finding it."""
    fitting = []
    for folder in folders:
        with suppress(BadInput):
            if (stored := layout.read_spec(folder)) and (done := layout.read_progress(folder).done):
                resuming.check_same_generations(folder, stored, plan.spec, plan.grows_from)
                if not is_live(folder) and not layout.damaged_parts(folder):
                    fitting.append((done, folder))
    return max(fitting, key=lambda each: each[0])[1] if fitting else None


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
