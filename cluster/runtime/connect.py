"""Joining the Ray cluster at hand, or starting an embedded one."""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from cluster.local_ray import LOOPBACK, NO_TELEMETRY, without_dashboard
from evalfleet.errors import BadInput

NAMESPACE = "evalfleet"


def running_cluster() -> str | None:
    """The address in RAY_ADDRESS, or of the last `ray start` on this machine if that still answers."""
    address = os.environ.get("RAY_ADDRESS", "")
    if address.startswith("ray://"):
        raise BadInput(
            "RAY_ADDRESS names a Ray Client server. Use `ray job submit`, or run on the head node."
        )
    if address not in ("", "auto", "local") and "://" not in address:
        if not _answers(address):
            raise BadInput(
                f"No Ray cluster answers at RAY_ADDRESS={address}. Start it, or unset the variable."
            )
        return address
    with suppress(OSError):
        last_started = (ray_temp_dir() / "ray_current_cluster").read_text().strip()
        if address != "local" and _answers(last_started):
            return last_started
    if address.startswith("http") and urlsplit(address).hostname not in ("localhost", "127.0.0.1"):
        raise BadInput(f"RAY_ADDRESS={address} is a remote dashboard. Use `ray job submit`, or unset it.")
    return None


def ray_temp_dir() -> Path:
    default = tempfile.gettempdir() if sys.platform == "linux" else "/tmp"
    return Path(os.environ.get("RAY_TMPDIR") or default) / "ray"


@contextmanager
def ray_cluster() -> Iterator[None]:
    """Ray must not have been imported yet: it reads its settings from the environment then."""
    address = running_cluster()
    os.environ.update(NO_TELEMETRY, RAY_ADDRESS=address or "local")
    if address is None or address.startswith(("127.", "localhost")):
        os.environ.update(LOOPBACK)
    with _joined(address) if address else _embedded():
        yield


@contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray

    try:
        _init(address)
        yield
    finally:
        ray.shutdown()


@contextmanager
def _embedded() -> Iterator[None]:
    # Otherwise Ray would write a token into the user's home.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    from deployments.reaper import Reaper

    reaper = Reaper()
    try:
        with reaper.adopting(), without_dashboard():
            _init("local", include_dashboard=False, object_store_memory=200 << 20)
        yield
    finally:
        # It holds nothing worth Ray's graceful end of each process, which takes seconds.
        with mock.patch("ray._private.node.Node.kill_all_processes", lambda *_, **__: reaper.close()):
            ray.shutdown()
        reaper.close()


def _init(address: str, **settings: Any) -> None:
    import ray

    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, namespace=NAMESPACE, logging_level=logging.ERROR, log_to_driver=False, **settings)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        action = "start Ray" if address == "local" else f"join the Ray cluster at {address}"
        raise BadInput(f"Cannot {action}: {error}") from None
    finally:
        # Ray installs a handler of its own, which only the main thread can.
        if signal.getsignal(signal.SIGTERM) is not on_sigterm:
            signal.signal(signal.SIGTERM, on_sigterm)


def _answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError):
        return False
    return True
