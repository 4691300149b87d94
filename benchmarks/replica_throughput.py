"""Samples a second through a Serve replica whose simulated engine costs nothing, against the bare loop."""

import tempfile
from pathlib import Path
from statistics import median

from benchmarks.simulated_server import simulated_server
from benchmarks.timing import ROUNDS, bare_loop, run_gsm8k, write_questions
from tests.support.ray_cluster import RayCluster
from tests.support.simulated_engine import SIMULATED, simulated_model

SAMPLES = 13_190


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        questions = write_questions(Path(folder) / "questions.jsonl", SAMPLES)
        with simulated_server() as url:
            bare = [bare_loop(url, questions) for _ in range(ROUNDS)]
        model = simulated_model(Path(folder) / "model")
        with RayCluster(env=SIMULATED) as cluster:
            # The first run starts the replica.
            _, *ours = (
                run_gsm8k(questions, "--model-path", model, env=cluster.env) for _ in range(ROUNDS + 1)
            )
    bare_rate = SAMPLES / median(float(run.output) for run in bare)
    our_rate = SAMPLES / median(summary["latency_s"] for _, summary in ours)
    return {
        "bare loop, samples/s": bare_rate,
        "evalfleet, samples/s": our_rate,
        "share of the bare loop": our_rate / bare_rate,
        "bare loop's whole process, s": median(run.seconds for run in bare),
        "evalfleet's whole process, s": median(run.seconds for run, _ in ours),
    }
