"""From the command to the first request of 5-shot `lm-eval/mmlu`, Ray's start included. Needs its data."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.echo_server import EchoServer
from tests.support.ray_cluster import wait_until


def first_request(cache: str) -> tuple[float, float]:
    """Seconds, and the driver's peak memory in GiB."""
    with EchoServer(context=100_000) as server, tempfile.TemporaryDirectory() as results:
        flags = ["--tasks", "mmlu", "--num_fewshot", "5", "--base-url", server.url, "--output-dir", results]
        command, started = [sys.executable, "-m", "tasks.lm_eval", *flags], time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=os.environ | {"EVALFLEET_CACHE_DIR": cache}, **quiet) as driver:
            try:
                # A short request only asks whether the server gives likelihoods.
                wait_until(lambda: any(len(body["prompt"]) > 200 for body in server.requests), 120)
                seconds = time.perf_counter() - started
                status = Path(f"/proc/{driver.pid}/status").read_text()
            finally:
                driver.send_signal(signal.SIGINT)
    return seconds, int(status.partition("VmHWM:")[2].split()[0]) / 2**20


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        (first, memory), (later, _) = first_request(cache), first_request(cache)
    return {
        "seconds to the first request, the first time, when lm-eval's tasks are indexed": first,
        "seconds to the first request, afterwards": later,
        "GiB of the driver's memory by then, at most": memory,
    }
