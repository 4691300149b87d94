"""Starting Ray's processes so that they call out to nobody.

`python -m cluster.local_ray start ...` is `ray start ...` with that guarantee.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

NO_TELEMETRY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # A head from `ray start` reports even that reporting is off. This is no address, so nothing is sent.
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",
    # Under `uv run`, Ray would upload the current folder.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}
LOOPBACK = {
    # Otherwise Ray finds its own IP through a public address, and listens on it.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    **({"GLOO_SOCKET_IFNAME": "lo"} if Path("/sys/class/net/lo").exists() else {}),
}
"""Both have to be in the environment before Ray is imported."""

_START_DASHBOARD = "ray._private.services.start_api_server"


@contextmanager
def without_dashboard() -> Iterator[None]:
    """Even with `include_dashboard=False` Ray starts that process, only to ask which cloud it is on."""
    with mock.patch(_START_DASHBOARD, return_value=(None, None)):
        yield


@contextmanager
def with_quiet_dashboard() -> Iterator[None]:
    """The dashboard asks cloud metadata addresses where it is, unless its HOME holds a launcher config.

    It alone gets such a HOME: workers need the real one, for the model cache.
    """
    from ray._private import services

    start_dashboard = services.start_api_server

    def start_in_own_home(*arguments: Any, **keywords: Any) -> Any:
        session_dir = arguments[8]
        home = Path(tempfile.mkdtemp(prefix="dashboard-home-", dir=session_dir))
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        (home / ".ray").symlink_to(Path.home() / ".ray")
        with mock.patch.dict(os.environ, HOME=str(home)):
            return start_dashboard(*arguments, **keywords)

    with mock.patch(_START_DASHBOARD, start_in_own_home):
        yield


def _allow_joining_on_loopback() -> None:
    """Ray's loopback mode has no second node. Only that check is lifted, so the node stays on loopback."""
    from ray._private import ray_constants

    constants = SimpleNamespace(**vars(ray_constants) | {"ENABLE_RAY_CLUSTER": True})
    mock.patch("ray.scripts.scripts.ray_constants", constants).start()


if __name__ == "__main__":
    os.environ.update(NO_TELEMETRY)
    from ray.scripts.scripts import main as ray_command

    if any(argument.startswith("--address=127.") for argument in sys.argv):
        _allow_joining_on_loopback()
    with with_quiet_dashboard():
        ray_command()
