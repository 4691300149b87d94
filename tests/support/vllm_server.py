"""vLLM's own OpenAI-compatible server with a small real model, on the CPU and on loopback."""

import importlib.util
import os
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress

import pytest

from tests.support.ray_cluster import free_port, wait_until
from tests.support.tiny_models import SMOL

KEY = "sk-vllm-0123456789abcdef"
CONTEXT_TOKENS = 1024


@pytest.fixture(scope="module")
def vllm_url(tmp_path_factory):
    if not importlib.util.find_spec("vllm"):
        pytest.skip("vllm is not installed")
    port, log = free_port(), tmp_path_factory.mktemp("vllm") / "server.log"
    command = [
        *(sys.executable, "-m", "vllm.entrypoints.openai.api_server", f"--model={SMOL}"),
        *("--host=127.0.0.1", f"--port={port}", f"--api-key={KEY}", f"--max-model-len={CONTEXT_TOKENS}"),
        *("--dtype=float32", "--enforce-eager", "--no-enable-chunked-prefill"),
        *("--gpu-memory-utilization=0.1", f"--kv-cache-memory-bytes={1 << 28}"),
        # Free whitespace lets a small model pad its JSON until the tokens run out.
        '--structured-outputs-config={"backend": "xgrammar", "disable_any_whitespace": true}',
    ]
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)

    def is_healthy():
        assert server.poll() is None, log.read_text()
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
            return True
        return False

    try:
        wait_until(is_healthy, 240, "vLLM's server")
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
