"""One small real model as agent, user and judge, through vLLM's structured output.

The model is far too small to play its parts well, so this checks the machinery and no score.
"""

import json
from importlib.util import find_spec

import pyarrow.parquet as pq
import pytest

from tests.support.commands import run, task_command
from tests.support.ray_cluster import RayCluster
from tests.support.tiny_models import SMOL


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(not find_spec("vllm"), reason="vllm is not installed")
def test_a_real_model_plays_all_three_roles(tmp_path):
    (tmp_path / "sums.csv").write_text("problem,solution\nWhat is 2 + 3?,5\nWhat is 4 times 2?,8\n")
    command = task_command(
        "collab",
        *("--model-path", SMOL, "--user-model-path", SMOL, "--use-vllm", "--dtype", "float32"),
        *("--methods", "reflection", "--datasets", "sums.csv", "--reward-mode", "llm"),
        *("--n-profiles", 2, "--n-sessions", 2, "--max-turns", 2, "--max-tokens", 32),
        *("--user-max-tokens", 256, "--judge-max-tokens", 256, "--output-dir", "run"),
    )

    # A cluster of its own, so that the warm replica does not slow the tests that follow.
    with RayCluster(dashboard=False) as cluster:
        run(command, env=cluster.env, cwd=tmp_path, timeout=840)

    rows = pq.read_table(tmp_path / "run/samples").to_pylist()
    assert len(rows) == 4 and any(row["prediction"] for row in rows)
    assert any(reward["label"] for row in rows for reward in row["rewards"])
    assert any(row["turns"] == 2 and row["messages"][2]["content"] for row in rows)
    assert all(json.loads(row["memory"])["notes"] for row in rows)
