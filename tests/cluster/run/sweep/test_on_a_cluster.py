import json
import subprocess
import sys
import time

import pytest

from evalfleet import load_run
from tests.support.commands import evalfleet_command, run
from tests.support.model_server import ModelServer, replay

PUBLISHED = {"6b_finetuning": 286, "6b_verification": 515, "175b_finetuning": 458, "175b_verification": 742}


def test_the_four_published_gsm8k_sets_after_a_kill_halfway(ray_cluster, data_dir, tmp_path):
    replies = {model: replay(data_dir, model) for model in PUBLISHED}
    env = ray_cluster.env | {"EVALFLEET_DATA_DIR": str(data_dir)}
    with ModelServer(lambda body: replies[body["model"]](body)) as server:
        flags = ["--tasks", "gsm8k", "--num-questions", "all", "--models", *PUBLISHED]
        command = evalfleet_command("sweep", *flags, "--base-url", server.url, "--output-dir", tmp_path)
        with subprocess.Popen(list(map(str, command)), env=env) as process:
            while len(server.requests) < 2 * 1319:
                assert process.poll() is None
                time.sleep(0.01)
            process.kill()
        assert not (tmp_path / "175b_verification" / "gsm8k" / "summary.json").exists()
        assert "175b_verification" in run(command, env=env).stdout
    cells = json.loads(run(evalfleet_command("table", tmp_path, "--format", "json")).stdout)["cells"]
    assert {cell["model"]: round(cell["value"] * cell["n"]) for cell in cells} == PUBLISHED
    assert {cell["n"] for cell in cells} == {1319}


NOTEBOOK = """
import asyncio, logging, os, signal, sys
import evalfleet as ef

class Length(ef.Task):
    name = "length"

    def load(self):
        return [ef.Sample(id=word, input=word, reference="") for word in ("a", "b")]

    async def score(self, sample, solution, context):
        return ef.Verdict(scores={"length": len(solution.response)})

async def cell():
    import ray

    clusters = set()
    for name in ("first", "second"):
        ef.run(Length, base_url=sys.argv[1], model_path=name, output_dir=name)
        clusters.add(ray.get_runtime_context().gcs_address)
    assert len(clusters) == 1

state = lambda: (signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT), logging.root.handlers[:])
before = state()
asyncio.run(cell())
assert state() == before
"""


@pytest.mark.slow
def test_python_runs_a_class_with_no_source_file_and_starts_ray_once(ray_cluster, tmp_path):
    with ModelServer(lambda _: "four") as server:
        env = ray_cluster.env | {"RAY_ADDRESS": "local"}
        printed = run([sys.executable, "-c", NOTEBOOK, server.url], env=env, cwd=tmp_path)
    assert (printed.stdout, printed.stderr) == ("", "")
    assert load_run(tmp_path / "second").summary["metrics"]["length"]["value"] == 4
