"""Whole-process time beside lm-eval, Inspect and a bare loop: 1,319 five-shot questions, 256 in flight.

The server is simulated, and answers at once. The peers are installed into an environment of their own.
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.simulated_server import simulated_server, take_statistics
from benchmarks.timing import ROUNDS, Timed, bare_loop, gsm8k_file, run_gsm8k, timed
from tests.support.ray_cluster import REPOSITORY, RayCluster

PEERS = Path(os.environ.get("BENCHMARK_PEERS", REPOSITORY / ".venv-peers"))
_REQUIREMENTS = ["lm-eval[api]==0.4.13", "inspect-ai==0.3.298", "openai"]


def install_peers() -> None:
    """pip compiles their bytecode. Ours is compiled here."""
    if not (PEERS / "bin" / "inspect").exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        subprocess.run([PEERS / "bin" / "pip", "install", "--quiet", *_REQUIREMENTS], check=True)
    for package in ("tasks", "cluster", "deployments", "judge", "evalfleet"):
        compileall.compile_dir(REPOSITORY / package, quiet=1)


def _lm_eval_task(questions: Path) -> dict[str, object]:
    return {
        "task": questions.stem,
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"train": str(gsm8k_file("train")), "test": str(questions)}},
        "output_type": "generate_until",
        "test_split": "test",
        "fewshot_split": "train",
        "fewshot_config": {"sampler": "first_n"},
        "num_fewshot": 5,
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_target": "{{answer}}",
        "generation_kwargs": {"until": ["Question"], "max_gen_toks": 512},
        "filter_list": [
            {
                "name": "last",
                "filter": [
                    {"function": "regex", "regex_pattern": r"#### (-?[\d,]+)"},
                    {"function": "take_first"},
                ],
            }
        ],
        "metric_list": [{"metric": "exact_match", "regexes_to_ignore": ["(?s).*#### ", ","]}],
    }


def lm_eval(url: str, scratch: Path, files: list[Path]) -> Timed:
    tasks = [scratch / f"{file.stem}.yaml" for file in files]
    for task, file in zip(tasks, files, strict=True):
        task.write_text(json.dumps(_lm_eval_task(file)))
    model = f"model=simulated,base_url={url}/completions,num_concurrent=256,tokenizer_backend=None"
    command = [PEERS / "bin" / "lm_eval", "--model", "local-completions"]
    command += ["--model_args", f"{model},tokenized_requests=False", "--tasks", *tasks]
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(scratch / "hub")}
    return timed(
        [*command, "--log_samples", "--output_path", scratch / "lm-eval"], os.environ | offline, scratch
    )


def inspect(url: str, scratch: Path) -> Timed:
    command = [PEERS / "bin" / "inspect", "eval", "inspect_gsm8k.py", "--model", "openai-api/local/simulated"]
    command += ["-T", f"train={gsm8k_file('train')}", "-T", f"test={gsm8k_file('test')}"]
    command += ["--max-connections", "256", "--display", "none", "--no-log-realtime", "--log-dir", scratch]
    env = os.environ | {"LOCAL_BASE_URL": url, "LOCAL_API_KEY": "none", "XDG_DATA_HOME": str(scratch)}
    return timed(command, env, Path(__file__).parent / "peer_tasks")


def measure() -> dict[str, float]:
    install_peers()
    with simulated_server() as url, tempfile.TemporaryDirectory(prefix="ef-") as folder:
        scratch, questions = Path(folder), gsm8k_file("test")

        def seconds(job: Callable[[], Timed]) -> float:
            """After one round that warms the caches."""
            rounds = [job().seconds for _ in range(ROUNDS + 1)][1:]
            assert take_statistics(url)["requests"] == 1319 * (ROUNDS + 1)
            return median(rounds)

        def ours(env: dict[str, str]) -> Timed:
            return run_gsm8k(questions, "--base-url", url, "--concurrency", 256, env=env)[0]

        figures = {
            "bare loop, s": seconds(lambda: bare_loop(url, questions)),
            "lm-eval, s": seconds(lambda: lm_eval(url, scratch, [questions])),
            "Inspect, s": seconds(lambda: inspect(url, scratch)),
            "evalfleet from cold, s": seconds(lambda: ours({**os.environ, "RAY_ADDRESS": "local"})),
        }
        with RayCluster() as cluster:
            figures["evalfleet on a running cluster, s"] = seconds(lambda: ours(cluster.env))
    for start in ("on a running cluster", "from cold"):
        for peer in ("lm-eval", "Inspect"):
            figures[f"times as fast as {peer}, {start}"] = (
                figures[f"{peer}, s"] / figures[f"evalfleet {start}, s"]
            )
    return figures
