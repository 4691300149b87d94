import os
import subprocess
import sys
from pathlib import Path

import pytest

from cluster.cli import dispatch
from cluster.slurm.allocation import gpus_here
from cluster.slurm.options import seconds_in

AWKWARD = """it's "a" $(touch oops) `touch oops` #b \\ ;é"""


@pytest.fixture
def evalfleet_slurm(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, expect=0):
        status = dispatch(["slurm", *arguments])
        output = capsys.readouterr()
        assert status == expect, output.err
        return output.err if expect else output.out

    return call


@pytest.fixture
def on_login_node(slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])


def test_a_dry_run_checks_the_task_flags_too(evalfleet_slurm):
    command = ["python", "-m", "tasks.gsm8k", "--replcas", "2"]
    assert "--replicas" in evalfleet_slurm("--dry-run", "--", *command, expect=2)


def test_a_sweep_is_checked_before_it_is_queued(evalfleet_slurm):
    sweep = ["--dry-run", "--", "evalfleet", "sweep", "--tasks", "gsm8k", "math", "--models", "ckpts/step-*"]
    assert "--models 'ckpts/step-*'" in evalfleet_slurm(*sweep)
    assert "--replcas" in evalfleet_slurm(*sweep, "--replcas", "2", expect=2)
    assert "--replicas" in evalfleet_slurm(*sweep, "--replicas", "0", expect=2)


def test_a_dry_run_prints_the_script_and_no_secret(evalfleet_slurm, tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("HF_TOKEN=hf-secret\n")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    monkeypatch.setenv("NCCL_P2P_DISABLE", "1")
    flags = "--account lab --partition a100 --nodes 2 --gres gpu:nvidia_a100:2 --cpus-per-task 16 --mem 64G"
    flags += " --time 4:00:00 --sbatch qos=high exclusive --dry-run"

    script = evalfleet_slurm(
        *flags.split(), "--setup", "conda activate e", "--", "python", "-m", "tasks.collab"
    )

    directives = {line.removeprefix("#SBATCH --") for line in script.splitlines()}
    assert directives >= {"account=lab", "partition=a100", "nodes=2", "gres=gpu:nvidia_a100:2", "mem=64G"}
    assert directives >= {"cpus-per-task=16", "time=4:00:00", "qos=high", "exclusive", "signal=B:USR1@120"}
    assert "\nexport NCCL_P2P_DISABLE=1\n" in script
    assert script.index("\nconda activate e\n") < script.index("\nexec python -m cluster.slurm.job")
    assert "secret" not in script and "ray stop" not in script
    assert list(tmp_path.iterdir()) == [tmp_path / ".env"]


def test_the_command_and_the_settings_stay_text(evalfleet_slurm, tmp_path, monkeypatch):
    stand_in = tmp_path / "python"
    stand_in.write_text('#!/bin/sh\nprintf "%s\\0" "$HF_HOME" "$@"\n')
    stand_in.chmod(0o755)
    monkeypatch.setenv("HF_HOME", AWKWARD)
    command = ["echo", AWKWARD, "", "two\nlines", "--", "*"]

    script = evalfleet_slurm("--dry-run", "--setup", 'PATH="$PWD:$PATH"', "--", *command)

    shown = subprocess.run(["bash", "-c", script], env={"PATH": os.defpath}, capture_output=True, text=True)
    cache, *arguments = shown.stdout.split("\0")[:-1]
    assert (cache, arguments[arguments.index("--") + 1 :]) == (AWKWARD, command)
    assert not (tmp_path / "oops").exists()


def test_the_job_finds_an_environment_that_was_never_activated(evalfleet_slurm, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert f"exec {sys.executable} -m" in evalfleet_slurm("--dry-run", "--", "true")
    script = evalfleet_slurm("--dry-run", "--setup", "module load cuda", "--", "true")
    assert f'export PATH={Path(sys.executable).parent}:"$PATH"\nmodule load cuda' in script


@pytest.mark.parametrize(
    ("duration", "seconds"),
    [
        ("90", 5400),
        ("1:30", 90),
        ("4:00:01", 14401),
        ("2-3", 183600),
        ("1-0:30", 88200),
        ("1-0:0:5", 86405),
        ("0", None),
        ("UNLIMITED", None),
    ],
)
def test_time_limits(duration, seconds):
    assert seconds_in(duration) == seconds


def test_a_short_job_is_not_warned_as_it_starts(evalfleet_slurm):
    assert "--signal=B:USR1@30\n" in evalfleet_slurm("--dry-run", "--time", "2", "--", "true")


@pytest.mark.parametrize(
    ("given", "gpus"),
    [({"SLURM_GPUS_ON_NODE": "2"}, 2), ({"SLURM_JOB_GPUS": "1,2,5"}, 3), ({"CUDA_VISIBLE_DEVICES": "0"}, 0)],
)
def test_only_allocated_gpus_count(monkeypatch, given, gpus):
    monkeypatch.setattr(os, "environ", given)
    assert gpus_here() == gpus


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["python", "-m", "tasks.gsm8k"], "after `--`"),
        (["--nodes", "2", "--"], "after `--`"),
        (["--nodes", "0", "--", "true"], "--nodes"),
        (["--time", "2h", "--", "true"], "HH:MM:SS"),
        (["--account", "lab\necho", "--", "true"], "--account: expected one line"),
        (["--sbatch", "signal=KILL", "--", "true"], "signal cannot be changed"),
        (["--sbatch", "time=5", "--", "true"], "give --time directly"),
        (["--sbatch", "qos high", "--", "true"], "such as qos=high"),
        (["--output", "logs/%j.log", "--", "true"], "no folder logs"),
        (["--", "python", "-m", "tasks.gsm8k", "--num-shot", "3"], "try --num-shots"),
        (["--", "evalfleet", "run", "gsm8k", "--replicas", "0"], "--replicas"),
        (["--", "true"], "sbatch was not found"),
    ],
)
def test_refusals(evalfleet_slurm, monkeypatch, tmp_path, arguments, message):
    monkeypatch.setenv("PATH", "/nowhere")
    assert message in evalfleet_slurm(*arguments, expect=2)
    assert not any(tmp_path.iterdir())


def test_slurm_reads_the_script_as_it_was_meant(evalfleet_slurm, on_login_node, slurm, monkeypatch):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "5")
    flags = ["--job-name", AWKWARD, "--time", "90", "--gres", "gpu:nvidia_a100:2", "--sbatch", "hold"]

    first = evalfleet_slurm(*flags, "--", "true").split()[-1]
    second = slurm.call("sbatch", "--parsable", f"evalfleet-{first}.sbatch").strip()

    for job_id in (first, second):
        shown = slurm.call("squeue", "-h", "-j", job_id, "-o", "%j|%l|%b")
        assert shown.replace("gres/", "gres:") == f"{AWKWARD}|1:30:00|gres:gpu:nvidia_a100:2\n"
        slurm.call("scancel", job_id)


def test_slurms_own_refusal_is_shown(evalfleet_slurm, on_login_node, tmp_path):
    assert "invalid partition" in evalfleet_slurm("--partition", "other", "--", "true", expect=2).lower()
    assert not any(tmp_path.iterdir())
