"""Servers from conda-forge, on loopback. micromamba installs them."""

import os
import signal
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.ray_cluster import REPOSITORY, wait_until

PROGRAMS = Path(os.environ.get("EVALFLEET_TEST_PROGRAMS", REPOSITORY / ".venv" / "programs"))


def program(package, name, build="cpu*"):
    """Each in a folder of its own: in one, Ollama loads llama.cpp's libraries and crashes."""
    if not (path := PROGRAMS / package / "bin" / name).exists():
        install = ["micromamba", "create", "-y", "-q", "-p", PROGRAMS / package, "-c", "conda-forge"]
        subprocess.run([*install, f"{package}=*={build}"], check=True)
    return path


@contextmanager
def serving(command, port, log, env=None, health="/v1/models"):
    """Yields its address as an OpenAI server."""
    url = f"http://127.0.0.1:{port}"
    with log.open("w") as output:
        server = subprocess.Popen(command, env=env, stdout=output, stderr=output, start_new_session=True)

    def is_healthy():
        assert server.poll() is None, log.read_text()
        with suppress(OSError), urllib.request.urlopen(url + health, timeout=5):
            return True
        return False

    try:
        wait_until(is_healthy, 120, str(command[0]))
        yield f"{url}/v1"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
