"""Ray on one node of the job. Other jobs may share the node, so no port and no folder is fixed."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cluster.local_ray import LOOPBACK
from cluster.runtime.processes import POLL_EVERY_S, end_tree
from cluster.slurm.allocation import cpus_here, gpus_here
from cluster.terminal.console import say
from evalfleet.errors import Halt

_START_WITHIN_S = 600
"""Importing Ray from a cold shared file system can take minutes."""
_STOP_WITHIN_S = 3
_LONGEST_TEMP_DIR = 24
"""Ray's sockets lie far below it, and a socket's path holds 107 bytes."""


def network_settings(ip: str) -> Mapping[str, str]:
    return LOOPBACK if ip.startswith("127.") else {}


class JobFailed(Exception):
    """Passes through every node's `ray_node`, which then keeps its logs."""


@contextmanager
def ray_node(
    env: Mapping[str, str], ip: str, head: str | None, is_cancelled: Callable[[], bool]
) -> Iterator[str]:
    """Joins `head`, or is the head if that is None. Yields the head's address. A failure keeps the logs."""
    with tempfile.TemporaryDirectory(prefix="ef-", dir=_short_temp_dir(), ignore_cleanup_errors=True) as name:
        folder = Path(name)
        client_port, dashboard_port = _free_ports(2)
        as_head = ["--head", "--port=0", f"--ray-client-server-port={client_port}"]
        as_head += ["--include-dashboard=false", "--no-monitor"]
        command = [
            *(sys.executable, "-m", "cluster.local_ray", "start", "--block"),
            *([f"--address={head}"] if head else as_head),
            *(f"--node-ip-address={ip}", f"--temp-dir={folder}"),
            *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
            # By itself Ray would count the whole node's.
            *(f"--num-cpus={cpus_here()}", f"--num-gpus={gpus_here()}", f"--object-store-memory={200 << 20}"),
        ]
        settings = {
            "DASHBOARD_METRIC_PORT": str(dashboard_port),
            # It watches the whole node's memory, and would kill our workers for what another job uses.
            "RAY_memory_monitor_refresh_ms": "0",
        }
        with (folder / "start.log").open("wb") as log:
            process = subprocess.Popen(
                command, env={**env, **settings}, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            yield _wait_for_address(process, folder, is_cancelled)
        except Exception:
            if not is_cancelled():
                _keep_logs(folder)
            raise
        finally:
            end_tree(process, _STOP_WITHIN_S)


def _keep_logs(folder: Path) -> None:
    """Beside the batch script. They hold what the replicas printed, and the node's own disk is soon wiped."""
    kept = Path(f"evalfleet-{os.environ['SLURM_JOB_ID']}-ray", os.environ["SLURMD_NODENAME"]).absolute()
    try:
        kept.parent.mkdir(mode=0o700, exist_ok=True)
        kept.mkdir(exist_ok=True)
        for log in filter(Path.is_file, [folder / "start.log", *folder.glob("session_2*/logs/**/*")]):
            shutil.copy(log, kept)
        say(f"Ray's logs are kept in {kept}")
    except OSError as error:
        say(f"Cannot keep Ray's logs in {kept}: {error.strerror}")


def _wait_for_address(
    process: subprocess.Popen[bytes], folder: Path, is_cancelled: Callable[[], bool]
) -> str:
    written_when_ready = folder / "ray_current_cluster"
    deadline = time.monotonic() + _START_WITHIN_S
    while not (written_when_ready.exists() and (address := written_when_ready.read_text().strip())):
        if is_cancelled():
            raise Halt("Stopped while Ray was starting.")
        if process.poll() is not None or time.monotonic() > deadline:
            last_lines = (folder / "start.log").read_text(errors="replace").splitlines()[-20:]
            raise Halt("\n".join([f"Ray did not start on {socket.gethostname()}:", *last_lines]))
        time.sleep(POLL_EVERY_S)
    return address


def _short_temp_dir() -> str:
    usual = tempfile.gettempdir()
    return usual if len(os.fsencode(usual)) <= _LONGEST_TEMP_DIR else "/tmp"


def _free_ports(count: int) -> list[int]:
    """For the few of Ray's servers that cannot be left to choose their own."""
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]
