"""BFCL's files, which are in its makers' repository and not on the hub."""

import hashlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from evalfleet.data.benchmarks import data_dir, replacing
from evalfleet.errors import BadInput
from evalfleet.system.cache_dir import cache_dir

SOURCE = "https://raw.githubusercontent.com/ShishirPatil/gorilla/6ea5797/berkeley-function-call-leaderboard/bfcl_eval/data"
_SHA256 = {
    "BFCL_v4_simple_python.json": "82dd63ba502eb252",
    "BFCL_v4_multiple.json": "aef168155ebd74b7",
    "BFCL_v4_parallel.json": "19f51a82eff42e5d",
    "BFCL_v4_parallel_multiple.json": "8863ea8433239f55",
    "BFCL_v4_irrelevance.json": "2b6ed4c2e992cdcf",
    "possible_answer/BFCL_v4_simple_python.json": "90cd5bc653690ee8",
    "possible_answer/BFCL_v4_multiple.json": "244e00ce9395df94",
    "possible_answer/BFCL_v4_parallel.json": "8a6aa19c1adddc6a",
    "possible_answer/BFCL_v4_parallel_multiple.json": "5ebf24f458c1f163",
}
_FETCH = "Run `evalfleet fetch bfcl` on a machine with internet"


def fetch(root: Path) -> list[Path]:
    return [_download(name, root / "bfcl" / name) for name in _SHA256]


def local_file(name: str) -> Path:
    """From EVALFLEET_DATA_DIR where that is set, and otherwise from the cache, filled on first use."""
    root = data_dir()
    path = (root or cache_dir()) / "bfcl" / name
    if root and not path.exists():
        raise BadInput(f"EVALFLEET_DATA_DIR is set, but {path} does not exist. {_FETCH}, or unset it.")
    return path if path.exists() else _download(name, path)


def _download(name: str, path: Path) -> Path:
    cure = f"{_FETCH}, with EVALFLEET_DATA_DIR set there and here."
    try:
        with urlopen(f"{SOURCE}/{name}", timeout=20) as response:
            content = response.read()
    except (OSError, HTTPException) as error:
        raise BadInput(f"Cannot download {SOURCE}/{name} ({error}). {cure}") from None
    if not hashlib.sha256(content).hexdigest().startswith(_SHA256[name]):
        raise BadInput(f"{SOURCE}/{name} gave something other than BFCL's file. {cure}")
    with replacing(path) as file:
        file.write(content)
    return path
