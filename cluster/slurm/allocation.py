"""What Slurm has given this job."""

import os
import re
import socket
import subprocess

from evalfleet.errors import Halt


def scontrol(*arguments: str) -> str:
    try:
        return subprocess.run(["scontrol", *arguments], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", None) or str(error)
        raise Halt(f"`scontrol {' '.join(arguments)}` failed: {cause.strip()}") from None


def cpus_here() -> int:
    return int(os.environ.get("SLURM_CPUS_ON_NODE") or 1)


def gpus_here() -> int:
    """Never those that are merely visible, which may be another job's."""
    if count := os.environ.get("SLURM_GPUS_ON_NODE"):
        return int(count)
    devices = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS")
    return len(devices.split(",")) if devices else 0


def other_nodes() -> list[str]:
    if int(os.environ.get("SLURM_JOB_NUM_NODES") or 1) == 1:
        return []
    nodes = scontrol("show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    return [node for node in nodes if node != os.environ["SLURMD_NODENAME"]]


def address_of(node: str) -> str:
    found = re.search(r"\bNodeAddr=(\S+)", scontrol("show", "node", node))
    return found[1] if found else node


def own_ip_towards(host: str) -> str:
    """A node has several networks, and its own name may resolve to loopback. No packet is sent."""
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
            route.connect((host, 9))
            return str(route.getsockname()[0])
    except OSError as error:
        raise Halt(f"{socket.gethostname()} has no IPv4 route to {host}: {error}") from None
