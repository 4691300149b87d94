"""Where to keep what can be computed again."""

import os
from pathlib import Path


def cache_dir() -> Path:
    return Path(os.environ.get("EVALFLEET_CACHE_DIR") or "~/.cache/evalfleet").expanduser()
