"""A sweep over four LoRA adapters of a real model, against one over the four merged models.

The adapters' weights are random and small, which is enough to move every likelihood.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.timing import timed
from cluster.local_ray import LOOPBACK, NO_TELEMETRY
from evalfleet import load_run
from tests.support.commands import evalfleet_command
from tests.support.tiny_models import save_adapter


def sweep(models: Sequence[Path], options: argparse.Namespace, folder: Path) -> tuple[float, int, np.ndarray]:
    """Seconds, model loads, and each model's likelihoods."""
    command = evalfleet_command("sweep", "--tasks", "lm-eval/arc_easy", "--limit", options.limit)
    command += ["--models", *models, "--engine", options.engine, "--dtype", "float32", "--output-dir", folder]
    done = timed(command)
    runs = [load_run(next((folder / model.name).iterdir())).samples.sort_by("sample_id") for model in models]
    values = [np.concatenate(run["loglikelihoods"].to_pylist()) for run in runs]
    return done.seconds, done.output.count("Loading "), np.array(values)


def measure(argv: Sequence[str] = ()) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model-path", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--engine", default="transformers")
    parser.add_argument("--adapters", type=int, default=4)
    parser.add_argument("--limit", type=int, default=20)
    options = parser.parse_args(argv)
    os.environ.update(NO_TELEMETRY | LOOPBACK)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        saved = [
            save_adapter(options.model_path, scratch / f"step-{step}", step, lora_alpha=1)
            for step in range(options.adapters)
        ]
        adapters, merged = zip(*saved, strict=True)
        seconds, loads, values = sweep(adapters, options, scratch / "of-adapters")
        merged_seconds, merged_loads, merged_values = sweep(merged, options, scratch / "of-merged")
    return {
        "adapters, s": seconds,
        "adapters, model loads": loads,
        "merged models, s": merged_seconds,
        "merged models, model loads": merged_loads,
        "largest difference from the merged model, thousandths": 1000 * abs(values - merged_values).max(),
        "largest difference between two adapters, thousandths": 1000 * np.ptp(values, axis=0).max(),
    }


if __name__ == "__main__":
    for name, value in measure(sys.argv[1:]).items():
        print(f"{value:12.3f}  {name}")
