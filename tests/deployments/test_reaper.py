import subprocess
import sys

import psutil
import pytest

from tests.support.ray_cluster import REPOSITORY

REPLICA = """
import subprocess, sys
from deployments.reaper import Reaper

reaper = Reaper()
with reaper.adopting():
    subprocess.Popen(["sh", "-c", "sleep 120 & echo $$ $!; wait"], start_new_session=True)
input()
print(subprocess.Popen(["sleep", "120"]).pid, flush=True)
input()
reaper.close()
print("closed", flush=True)
input()
"""


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ending", ["close", "SIGKILL"])
def test_only_the_engines_processes_end_with_the_replica(ending):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", REPLICA], cwd=REPOSITORY, **pipes) as replica:
        engine = [psutil.Process(int(pid)) for pid in replica.stdout.readline().split()]
        print(file=replica.stdin, flush=True)
        bystander = psutil.Process(int(replica.stdout.readline()))
        reaper = next(
            p for p in psutil.Process(replica.pid).children() if "deployments.reaper" in str(p.cmdline())
        )
        try:
            assert [is_alive(process) for process in engine] == [True, True]
            if ending == "close":
                print(file=replica.stdin, flush=True)
                assert replica.stdout.readline() == "closed\n"
            else:
                replica.kill()
                while is_alive(reaper):
                    psutil.wait_procs([reaper], timeout=0.05)
            assert [is_alive(process) for process in (*engine, bystander)] == [False, False, True]
        finally:
            replica.kill()
            bystander.kill()
