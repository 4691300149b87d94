"""13,190 against 131,900 samples, through a simulated server that answers at once."""

import tempfile
from pathlib import Path

from benchmarks.simulated_server import simulated_server
from benchmarks.timing import run_gsm8k, write_questions
from tests.support.ray_cluster import RayCluster

COUNTS = (13_190, 131_900)


def measure() -> dict[str, float]:
    runs, figures = [], {}
    with tempfile.TemporaryDirectory() as folder, simulated_server() as url, RayCluster() as cluster:
        for count in COUNTS:
            questions, output = (
                write_questions(Path(folder) / "questions.jsonl", count),
                Path(folder) / str(count),
            )
            run, summary = run_gsm8k(questions, "--base-url", url, env=cluster.env, output=output)
            resumed, _ = run_gsm8k(questions, "--base-url", url, env=cluster.env, output=output)
            assert summary["n"] == count
            runs.append(run)
            figures[f"{count:,} samples, s"] = run.seconds
            figures[f"{count:,} samples, the driver's peak MiB"] = run.peak_mib
            figures[f"{count:,} samples, resuming the finished run, s"] = resumed.seconds
    small, large = runs
    cpu_ms = 1000 * (large.cpu_seconds - small.cpu_seconds) / (COUNTS[1] - COUNTS[0])
    return figures | {
        "ratio of times": large.seconds / small.seconds,
        "ratio of memory": large.peak_mib / small.peak_mib,
        "the driver's CPU for each further sample, ms": cpu_ms,
    }
