"""Digests of values, and of files so large that reading them on every run would hurt."""

import hashlib
import json
import os
import re
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalfleet.system.cache_dir import cache_dir

_PIECE_BYTES = 64 << 20
_READ_BYTES = 1 << 20
# A file written again within one tick of its file system's clock keeps its times.
SETTLED_NS = 2_000_000_000


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def digest_files(paths: list[Path], *, by_name: bool = True) -> str:
    """Depends on the files' names and bytes, and not on their folder or times."""
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        contents = [_remembered_digest(path, pool) for path in paths]
    return digest(dict(zip((path.name for path in paths), contents, strict=True)) if by_name else contents)


def _remembered_digest(path: Path, pool: Executor) -> str:
    status = path.stat()
    # A writer can put the modification time back, but not the change time.
    stamp = [str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    memo = cache_dir() / "digests" / digest(stamp)
    with suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{64}", remembered := memo.read_text()):
            return remembered
    settled = time.time_ns() - status.st_ctime_ns >= SETTLED_NS
    pieces = pool.map(lambda start: _digest_piece(path, start), range(0, status.st_size, _PIECE_BYTES))
    result = hashlib.sha256(b"".join(pieces)).hexdigest()
    if settled:
        with suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(result)
    return result


def _digest_piece(path: Path, start: int) -> bytes:
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        file.seek(start)
        for _ in range(_PIECE_BYTES // _READ_BYTES):
            hasher.update(file.read(_READ_BYTES))
    return hasher.digest()
