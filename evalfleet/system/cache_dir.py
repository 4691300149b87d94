"""Where to keep what can be computed again."""

import os
from pathlib import Path

from evalfleet.system.paths import user_path


def cache_dir() -> Path:
    return user_path(os.environ.get("EVALFLEET_CACHE_DIR") or "~/.cache/evalfleet")
