"""`ray job submit` through a real vLLM replica (the CPU build), and killing its engine process."""

import json
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import psutil
import pytest

from evalfleet.store.folder import Folder
from evalfleet.store.layout import read_progress
from tasks.gsm8k import STOPS
from tests.support.api_server import ApiServer
from tests.support.commands import run, start, task_command
from tests.support.conversations import play_any_role, write_inputs
from tests.support.ray_cluster import RayCluster, wait_until
from tests.support.tiny_models import SMOL, plain_greedy

pytestmark = [
    pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM: see docs/development.md"),
    pytest.mark.timeout(900),
]
ENGINE = ["--model-path", SMOL, "--engine", "vllm", "--dtype", "float32"]


@pytest.fixture(scope="module")
def cluster(data_dir, tmp_path_factory):
    env = {
        "EVALFLEET_DATA_DIR": str(data_dir),
        "EVALFLEET_RESULTS_DIR": str(tmp_path_factory.mktemp("results")),
    }
    with RayCluster(env=env) as cluster:
        yield cluster


def engine_processes(cluster):
    found = []
    for process in cluster.head.processes():
        with suppress(psutil.Error):
            found += [process] if "EngineCore" in " ".join(process.cmdline()) else []
    return found


@pytest.mark.slow
def test_jobs_with_and_without_a_working_dir_share_one_real_replica(cluster, tmp_path):
    submit = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", cluster.dashboard_url]
    job = ["--", "python", "-m", "tasks.gsm8k", *ENGINE, "--num-questions", "4", "--max-tokens", "24"]
    (tmp_path / "notes.txt").write_text("something to upload")
    env = {name: value for name, value in cluster.env.items() if name != "RAY_ADDRESS"}

    plain = run([*submit, *job], env=env, timeout=400)
    engines = engine_processes(cluster)
    copied = run([*submit, "--working-dir", tmp_path, *job, "--output-dir", "kept"], env=env)

    assert len(engines) == 1 and engine_processes(cluster) == engines
    assert all("\nAccuracy: " in done.stdout for done in (plain, copied))
    folders = sorted(Path(cluster.env["EVALFLEET_RESULTS_DIR"]).iterdir())
    assert [folder.name[:27] for folder in folders] == ["gsm8k-SmolLM2-135M-Instruct", "kept"]
    first, second = (pd.read_parquet(folder / "samples") for folder in folders)
    expected = plain_greedy(SMOL, list(first["prompt"]), 24, STOPS)
    assert list(first["response"]) == list(second["response"]) == expected
    assert any(expected)
    assert len(json.loads((folders[0] / "run.json").read_text())["models"]["model"]["revision"]) == 40


@pytest.mark.exhaustive
@pytest.mark.parametrize("workload", ["gsm8k", "collab"])
def test_a_killed_engine_process_is_replaced(cluster, tmp_path, workload):
    profiles, problems = write_inputs(tmp_path, profiles=2)
    flags = {
        "gsm8k": ["--num-questions", 12, "--concurrency", 2],
        "collab": ["--profile-path", profiles, "--datasets", problems, "--n-sessions", 3, "--max-turns", 3],
    }[workload]
    command = task_command(workload, *ENGINE, *flags, "--max-tokens", 16, "--temperature", 0, "--output-dir")
    with ApiServer(play_any_role) as api:
        env = cluster.env | {"OPENAI_BASE_URL": api.url}
        run([*command, tmp_path / "unbroken"], env=env, timeout=400)
        with start([*command, tmp_path / "broken"], env=env) as driver:
            wait_until(lambda: read_progress(Folder(tmp_path / "broken")).done, 120, "the first rows")
            (engine,) = engine_processes(cluster)
            engine.kill()
            output = driver.communicate(timeout=400)[0]

    assert driver.returncode == 0, output
    assert len(engine_processes(cluster)) == 1
    unbroken, broken = (pd.read_parquet(tmp_path / name / "samples") for name in ("unbroken", "broken"))
    compared = ["sample_id", "prompt", "response", "correct", "status"]
    assert broken[compared].equals(unbroken[compared])
