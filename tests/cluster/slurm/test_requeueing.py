"""When a job requeues itself. Ray is left out, and `scontrol` is a stand-in that records its arguments."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.ray_cluster import REPOSITORY

JOB = """
import os, sys
from cluster.slurm import job
job._start_ray = lambda cluster, signals: dict(os.environ)
sys.exit(job.main(sys.argv[1:], max_requeues=2))
"""


def on_sigterm(action):
    return ["bash", "-c", f"trap '{action}' TERM; echo started; while :; do sleep 0.05; done"]


@pytest.fixture
def run_job(tmp_path):
    def run(command, *signals, restarts=0, scontrol='echo "$@" > asked'):
        (tmp_path / "scontrol").write_text(f"#!/bin/sh\n{scontrol}\n")
        (tmp_path / "scontrol").chmod(0o755)
        env = os.environ | {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": str(restarts)}
        env |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(REPOSITORY)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", JOB, *command], env=env, cwd=tmp_path, **pipes) as job:
            job.stdout.readline()
            for number in signals:
                job.send_signal(number)
            errors = job.communicate(timeout=60)[1]
        asked = tmp_path / "asked"
        return job.returncode, asked.read_text().strip() if asked.exists() else None, errors

    return run


@pytest.mark.parametrize(
    ("command", "signals", "expected"),
    [
        (on_sigterm("exit 3"), [signal.SIGUSR1], (3, "requeue 7")),
        (on_sigterm("exit 0"), [signal.SIGUSR1], (0, None)),
        (on_sigterm("exit 2"), [signal.SIGUSR1], (2, None)),
        (on_sigterm("exit 3"), [signal.SIGTERM], (3, None)),
        (on_sigterm("exit 3"), [signal.SIGTERM, signal.SIGUSR1], (3, None)),
        (["bash", "-c", "exit 3"], [], (3, None)),
    ],
    ids=["out of time", "just in time", "bad input", "cancelled", "cancelled late", "spent budget"],
)
def test_only_the_time_limit_requeues(run_job, command, signals, expected):
    assert run_job(command, *signals)[:2] == expected


def test_a_run_inside_a_shell_gets_its_time_to_flush(run_job, tmp_path):
    inner = on_sigterm("sleep 0.3; touch flushed; exit 3")
    status, asked, _ = run_job(["bash", "-c", '"$@"; echo next', "-", *inner], signal.SIGUSR1)
    assert (status, asked) == (143, "requeue 7")
    assert (tmp_path / "flushed").exists()


def test_requeueing_has_an_end(run_job):
    _, asked, errors = run_job(on_sigterm("exit 3"), signal.SIGUSR1, restarts=2)
    assert asked is None
    assert "--max-requeues" in errors and "Submit the same command again" in errors


def test_a_site_that_forbids_requeueing(run_job):
    status, _, errors = run_job(on_sigterm("exit 3"), signal.SIGUSR1, scontrol="echo disabled >&2; exit 1")
    assert status == 3
    assert "`scontrol requeue 7` failed: disabled" in errors and "Submit the same command again" in errors


def test_a_missing_program(run_job):
    status, asked, errors = run_job(["no-such-program"])
    assert (status, asked) == (2, None)
    assert "Cannot run no-such-program" in errors
