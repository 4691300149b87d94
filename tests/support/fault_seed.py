"""Each commit draws other faults, so that CI meets them all in time. `FAULT_SEED` repeats a draw."""

import os
import subprocess

from tests.support.ray_cluster import REPOSITORY

FAULT_SEED = (
    os.environ.get("FAULT_SEED")
    or subprocess.run(
        ["git", "rev-parse", "--short=12", "HEAD"], cwd=REPOSITORY, capture_output=True, text=True
    ).stdout.strip()
)
