"""A real Slurm on this machine: its daemons run from a temporary folder, and listen on loopback."""

import getpass
import os
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.support.ray_cluster import REPOSITORY, free_port, kill_all, wait_until

_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
_CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket,cred_expire=5
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=DEFAULT CPUs=8 RealMemory=8000 Gres=gpu:nvidia_a100:3
{nodes}
PartitionName=main Nodes=ALL Default=YES
"""
# Slurm hands out whatever device files it is given.
_GPUS = "".join(f"Name=gpu Type=nvidia_a100 File=/dev/{name}\n" for name in ("null", "zero", "full"))


def why_unavailable():
    if not all(shutil.which(name, path=_PATH) for name in ("munged", "slurmctld", "slurmd", "sbatch")):
        return "needs Debian's packages slurmctld, slurmd, slurm-client and munge"
    if socket.gethostbyname(socket.gethostname()) != "127.0.0.1":
        return "Slurm listens where the host's name resolves to, which here is not 127.0.0.1"
    return None


class SlurmCluster:
    """Each node declares 8 CPUs and 3 GPUs. `env` is the environment in which a command reaches it."""

    def __init__(self, nodes=("n1",)):
        self.folder = Path(tempfile.mkdtemp(prefix="ef-slurm-"))
        self.folder.chmod(0o755)
        self.env = {
            **{name: value for name, value in os.environ.items() if not re.match("SLURM|SBATCH", name)},
            "SLURM_CONF": str(self.folder / "slurm.conf"),
            "PYTHONPATH": str(REPOSITORY),
        }
        self.daemons = []
        try:
            self._start_munge()
            self._start_slurm(nodes)
        except BaseException:
            self.close()
            raise

    def call(self, *command):
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def job(self, job_id):
        return dict(re.findall(r"(\w+)=(\S*)", self.call("scontrol", "show", "job", job_id)))

    def wait_for(self, job_id, *states, seconds=120):
        def reached():
            job = self.job(job_id)
            has_ended = job["JobState"] in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")
            return job if job["JobState"] in states or has_ended else None

        job = wait_until(reached, seconds, f"job {job_id} to be {states}")
        log = Path(job["StdOut"].replace("%j", job_id))
        assert job["JobState"] in states, log.read_text() if log.exists() else job
        return job

    def processes(self):
        """Slurm's own, and its jobs'. They detach from the daemons, but keep this variable."""
        everyone = psutil.process_iter(["environ"])
        return [
            process
            for process in everyone
            if (process.info["environ"] or {}).get("SLURM_CONF") == self.env["SLURM_CONF"]
        ]

    def close(self):
        kill_all(self.processes())
        for daemon in self.daemons:
            daemon.kill()
            daemon.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _start_munge(self):
        key = self.folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(secrets.token_bytes(128))
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        self._start("munged", "-F", "--origin=127.0.0.1", f"--socket={self.folder}/munge.socket", *files)
        self._wait((self.folder / "munge.socket").exists, "munge")

    def _start_slurm(self, nodes):
        host = socket.gethostname().partition(".")[0]
        lines = (
            f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()}" for node in nodes
        )
        config = _CONFIG.format(
            host=host,
            port=free_port(),
            folder=self.folder,
            user=getpass.getuser(),
            nodes="\n".join(lines),
        )
        (self.folder / "slurm.conf").write_text(config)
        (self.folder / "gres.conf").write_text(_GPUS)
        self._start("slurmctld", "-D")
        for node in nodes:
            self._start("slurmd", "-D", "-N", node)
        self._wait(
            lambda: self.call("sinfo", "-h", "-N", "-o", "%t").split() == ["idle"] * len(nodes), "Slurm"
        )

    def _start(self, program, *arguments):
        with (self.folder / "daemons.log").open("a") as log:
            command = [shutil.which(program, path=_PATH), *arguments]
            self.daemons.append(subprocess.Popen(command, env=self.env, stdout=log, stderr=log))

    def _wait(self, condition, what):
        try:
            wait_until(condition, 30, what)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{(self.folder / 'daemons.log').read_text()}") from None
