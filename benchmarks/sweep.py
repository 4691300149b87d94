"""A sweep on a simulated server: its use of slots, and its time beside a loop of lm-eval commands."""

import json
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.peers import install_peers, lm_eval
from benchmarks.simulated_server import simulated_server, take_statistics
from benchmarks.timing import ROUNDS, Timed, gsm8k_file, timed, write_questions
from tests.support.commands import evalfleet_command
from tests.support.ray_cluster import RayCluster

MODELS = ["a", "b", "c", "d"]
GRIDS = {
    "one run": (MODELS[:1], True),
    "4 models that answer the same questions at length": (MODELS, True),
    "4 models whose lengths are unrelated": (MODELS, False),
}
SMALL = 100
"""Questions in each of three tasks."""


def sweep(files: list[Path], models: list[str], url: str, env: dict[str, str]) -> Timed:
    with tempfile.TemporaryDirectory() as scratch:
        suite = [{"task": "gsm8k", "label": file.stem, "local-data-path": str(file)} for file in files]
        (Path(scratch) / "suite.yaml").write_text(json.dumps(suite))
        flags = ["--fewshot-path", gsm8k_file("train"), "--num-questions", "all", "--base-url", url]
        flags += ["--models", *models, "--output-dir", Path(scratch) / "grid"]
        return timed(evalfleet_command("sweep", Path(scratch) / "suite.yaml", *flags), env)


def measure() -> dict[str, float]:
    install_peers()
    figures = {}
    with tempfile.TemporaryDirectory(prefix="ef-") as folder, RayCluster() as cluster:
        for name, (models, by_question) in GRIDS.items():
            with simulated_server(slots=128, seconds=0.5, by_question=by_question) as url:
                shares = []
                for _ in range(ROUNDS):
                    sweep([gsm8k_file("test")], models, url, cluster.env)
                    shares.append(take_statistics(url)["share_used_to_the_end"])
            figures[f"share of slot time used, to the last answer, {name}"] = median(shares)

        files = [
            write_questions(Path(folder) / f"{name}.jsonl", SMALL, SMALL * at)
            for at, name in enumerate("xyz")
        ]
        with simulated_server() as url:
            warm = median(sweep(files, MODELS, url, cluster.env).seconds for _ in range(ROUNDS))
            cold = median(
                sweep(files, MODELS, url, cluster.env | {"RAY_ADDRESS": "local"}).seconds
                for _ in range(ROUNDS)
            )
            lm_eval(url, Path(folder), files)
            take_statistics(url)
            # One command for each model, with all three tasks: the quickest way to loop.
            loop = sum(lm_eval(url, Path(folder), files).seconds for _ in MODELS)
            assert take_statistics(url)["requests"] == len(MODELS) * len(files) * SMALL
    return figures | {
        "4 models by 3 small tasks, a loop of lm-eval commands, s": loop,
        "the sweep on a running cluster, s": warm,
        "the sweep from cold, s": cold,
        "times as fast, on a running cluster": loop / warm,
        "times as fast, from cold": loop / cold,
    }
