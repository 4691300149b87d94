"""Whole jobs under a real Slurm, each with a real Ray cluster."""

import asyncio
import json
import sys
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support.commands import evalfleet_command, run
from tests.support.model_server import ModelServer, add_up, question_in, write_sums
from tests.support.ray_cluster import wait_until

pytestmark = pytest.mark.slow

RUN = "it's a $run"
LOOK_AROUND = """
import json, os, sys, psutil, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

@ray.remote(num_gpus=1)
def environment():
    print("what went wrong", flush=True)
    return dict(os.environ)

context = ray.init()
pinned = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes()]
report = {
    "resources": [node["Resources"] for node in ray.nodes()],
    "folders": [node["RayletSocketName"].partition("/session_")[0] for node in ray.nodes()],
    "workers": ray.get([environment.options(scheduling_strategy=on).remote() for on in pinned]),
    "driver": dict(os.environ),
}
json.dump(report, open("report.json", "w"))
sys.exit(3)
"""


def submit(slurm, folder, flags, command, env=None):
    done = run(evalfleet_command("slurm", *flags, "--", *command), env=slurm.env | (env or {}), cwd=folder)
    return done.stdout.split()[-1]


def processes_of(slurm, job_id):
    return [each for each in slurm.processes() if each.info["environ"].get("SLURM_JOB_ID") == job_id]


@pytest.fixture
def under_way(slurm, tmp_path):
    """A job whose server has answered 25 of 60 questions, and holds the others back."""

    async def answer_some(body):
        if int(question_in(body).split()[2]) >= 25:
            await asyncio.Event().wait()
        return add_up(body)

    write_sums(tmp_path / "sums.jsonl", 60)
    with ModelServer(answer_some) as server:
        task = ["python", "-m", "tasks.gsm8k", "--base-url", server.url, "--model-path", "scripted"]
        task += ["--local-data-path", "sums.jsonl", "--num-shots", 0, "--output-dir", RUN]
        job_id = submit(slurm, tmp_path, ["--cpus-per-task", 2, "--time", 30], task)
        wait_until(lambda: len(server.requests) == 60, 120, "every question to be asked")
        yield job_id, server


def stored(folder):
    return sum(pq.read_metadata(part).num_rows for part in (folder / RUN).glob("samples/*.parquet"))


def test_a_cancelled_job_keeps_its_rows_and_stays_cancelled(slurm, under_way, tmp_path):
    job_id, _ = under_way
    wait_until(lambda: stored(tmp_path) == 25)
    slurm.call("scancel", job_id)
    assert slurm.wait_for(job_id, "CANCELLED")["Restarts"] == "0"
    assert stored(tmp_path) == 25
    assert processes_of(slurm, job_id) == []


def test_at_its_time_limit_a_job_flushes_and_is_requeued_and_resumes(slurm, under_way, tmp_path):
    job_id, server = under_way
    listening = {
        connection.laddr.ip.removeprefix("::ffff:")
        for process in processes_of(slurm, job_id)
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    }
    assert listening == {"127.0.0.1"}

    # Two minutes are left now, so Slurm itself sends the warning. The partition holds the job afterwards.
    slurm.call("scontrol", "update", "PartitionName=main", "State=DOWN")
    try:
        slurm.call("scontrol", "update", f"JobId={job_id}", "TimeLimit=2")
        assert slurm.wait_for(job_id, "PENDING")["Restarts"] == "1"
        slurm.call("scontrol", "update", f"JobId={job_id}", "TimeLimit=30")
        summary = json.loads((tmp_path / RUN / "summary.json").read_text())
        assert (summary["status"], summary["n"], stored(tmp_path)) == ("incomplete", 25, 25)
        assert processes_of(slurm, job_id) == []
        server.answer = add_up
    finally:
        slurm.call("scontrol", "update", "PartitionName=main", "State=UP")
    assert slurm.wait_for(job_id, "COMPLETED")["Restarts"] == "1"

    correct = pq.read_table(tmp_path / RUN / "samples")["correct"].to_pylist()
    assert (len(correct), sum(correct)) == (60, 45)
    asked = Counter(int(question_in(body).split()[2]) for body in server.requests)
    assert [asked[index] for index in range(60)] == [1] * 25 + [2] * 35
    log = (tmp_path / f"evalfleet-{job_id}.log").read_text()
    assert not list(tmp_path.glob("evalfleet-*-ray"))
    assert "attempt 1" in log and "attempt 2" in log and "Accuracy: 0.750" in log
    assert "Traceback" not in log, log


@pytest.mark.exhaustive
def test_a_job_runs_a_sweep(slurm, tmp_path):
    write_sums(tmp_path / "sums.jsonl", 20)
    with ModelServer(add_up, models=("a", "b")) as server:
        sweep = ["evalfleet", "sweep", "--tasks", "gsm8k", "--models", "a", "b", "--base-url", server.url]
        sweep += ["--local-data-path", "sums.jsonl", "--num-shots", 0, "--output-dir", "grid"]
        slurm.wait_for(submit(slurm, tmp_path, ["--cpus-per-task", 2], sweep), "COMPLETED")
    for model in "ab":
        assert (
            sum(pq.read_table(tmp_path / "grid" / model / "gsm8k" / "samples")["correct"].to_pylist()) == 15
        )


def test_ray_gets_the_allocation_and_the_settings_on_every_node(slurm, tmp_path):
    (tmp_path / ".env").write_text("HF_TOKEN=hf-secret\nOPENAI_API_KEY=sk-secret\nHF_HOME=/outranked\n")
    flags = ["--nodes", 2, "--cpus-per-task", 1, "--gres", "gpu:nvidia_a100:2"]
    flags += ["--setup", "export FROM_SETUP=yes"]
    env = {"HF_HOME": "/models/my cache", "NCCL_P2P_DISABLE": "1", "RAY_ADDRESS": "127.0.0.1:9"}

    job_id = submit(slurm, tmp_path, flags, [sys.executable, "-c", LOOK_AROUND], env)

    job = slurm.wait_for(job_id, "FAILED")
    log = (tmp_path / f"evalfleet-{job_id}.log").read_text()
    assert (tmp_path / "report.json").exists(), log
    assert (job["ExitCode"], job["Restarts"]) == ("3:0", "0")
    report = json.loads((tmp_path / "report.json").read_text())
    assert [(node["CPU"], node["GPU"]) for node in report["resources"]] == [(1, 2), (1, 2)]
    assert {worker["SLURMD_NODENAME"] for worker in report["workers"]} == {"n1", "n2"}
    for worker in report["workers"]:
        assert (worker["HF_TOKEN"], worker["HF_HOME"]) == ("hf-secret", "/models/my cache")
        assert (worker["NCCL_P2P_DISABLE"], worker["FROM_SETUP"]) == ("1", "yes")
        assert "OPENAI_API_KEY" not in worker
    assert report["driver"]["OPENAI_API_KEY"] == "sk-secret"
    assert report["driver"]["RAY_AUTH_TOKEN"] != slurm.env["RAY_AUTH_TOKEN"]
    assert "secret" not in log + (tmp_path / f"evalfleet-{job_id}.sbatch").read_text()
    for node in ("n1", "n2"):
        kept = b"".join(path.read_bytes() for path in (tmp_path / f"evalfleet-{job_id}-ray" / node).iterdir())
        assert b"what went wrong" in kept and b"hf-secret" not in kept
        assert report["driver"]["RAY_AUTH_TOKEN"].encode() not in kept
    assert len(set(report["folders"])) == 2 and not any(Path(each).exists() for each in report["folders"])
    assert processes_of(slurm, job_id) == []
