"""Running a command as a user would, and measuring the whole process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from tests.support.commands import task_command
from tests.support.ray_cluster import REPOSITORY

ROUNDS = int(os.environ.get("BENCHMARK_ROUNDS", 3))
"""Each figure is the median of this many."""


@dataclass
class Timed:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    output: str


def gsm8k_file(split: str) -> Path:
    if "EVALFLEET_DATA_DIR" not in os.environ:
        sys.exit("Set EVALFLEET_DATA_DIR to a folder, and fill it with `evalfleet fetch gsm8k`.")
    return Path(os.environ["EVALFLEET_DATA_DIR"]).resolve() / "gsm8k" / f"{split}.jsonl"


def write_questions(path: Path, count: int, skip: int = 0) -> Path:
    """GSM8K's test questions, over and over."""
    lines = gsm8k_file("test").read_text().splitlines(keepends=True)
    path.write_text("".join(islice(cycle(lines), skip, skip + count)))
    return path


def timed(command: Sequence[object], env: Mapping[str, str] | None = None, cwd: Path = REPOSITORY) -> Timed:
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), env=env, cwd=cwd, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
    assert process.returncode == 0, text
    return Timed(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, text)


def run_gsm8k(
    questions: Path, *flags: object, env: Mapping[str, str], output: Path | None = None
) -> tuple[Timed, dict[str, Any]]:
    """A five-shot run, in a new folder unless `output` is given, and its summary."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = output or Path(scratch)
        data = [
            "--local-data-path",
            questions,
            "--fewshot-path",
            gsm8k_file("train"),
            "--num-questions",
            "all",
        ]
        measured = timed(task_command("gsm8k", *data, *flags, "--output-dir", folder), env)
        return measured, json.loads((folder / "summary.json").read_text())


def bare_loop(url: str, questions: Path) -> Timed:
    return timed(
        [sys.executable, REPOSITORY / "benchmarks" / "bare_loop.py", url, gsm8k_file("train"), questions]
    )
