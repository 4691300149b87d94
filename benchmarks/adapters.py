"""A sweep over four real LoRA adapters, against one over the same four merged into their base."""

import re
import tempfile
from pathlib import Path

from benchmarks.timing import timed
from evalfleet import compare
from tests.support.commands import evalfleet_command
from tests.support.ray_cluster import RayCluster
from tests.support.tiny_models import SMOL, save_adapter

QUESTIONS = 100


def measure() -> dict[str, float]:
    """On ARC-Easy. The adapters are random, and weak enough to leave the model its sense."""
    figures: dict[str, float] = {}
    with tempfile.TemporaryDirectory(prefix="ef-") as scratch, RayCluster() as cluster:
        folder = Path(scratch)
        saved = [save_adapter(SMOL, folder / f"lora-{seed}", seed, lora_alpha=2) for seed in range(4)]
        flags = ["--tasks", "lm-eval/arc_easy", "--limit", QUESTIONS, "--dtype", "float32"]
        for kind, models in zip(("adapters", "merged models"), zip(*saved, strict=True), strict=True):
            command = evalfleet_command("sweep", *flags, "--models", *models, "--output-dir", folder / "grid")
            measured = timed(command, cluster.env)
            figures[f"4 {kind}, s"] = measured.seconds
            figures[f"4 {kind}, model loads"] = len(re.findall(r"^Loading .* on ", measured.output, re.M))
        for adapter, merged in saved:
            [pair] = compare(folder / "grid" / adapter.name, folder / "grid" / merged.name)
            figures[f"{adapter.name}, score"] = pair.first_value
            figures[f"{adapter.name}, verdicts of {pair.n} that differ once merged"] = pair.won + pair.lost
    return figures
