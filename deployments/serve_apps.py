"""Starting Serve applications from several drivers at once, without one restarting another's."""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from ray import serve
from ray.experimental import internal_kv
from ray.serve.context import _get_global_client
from ray.serve.exceptions import RayServeException
from ray.util import get_node_ip_address

from evalfleet.errors import Halt

KV_NAMESPACE = b"evalfleet"
_LOCK_KEY = b"serve-lock"
_LOCK_LAPSES_AFTER_S = 60
_QUIET = {"log_level": "WARNING", "enable_access_log": False}

logging.getLogger("ray.serve").setLevel(logging.ERROR)


@contextmanager
def serve_lock() -> Iterator[None]:
    """Held briefly, to look at the applications and then change one. A dead holder's lock lapses."""
    mine, holder, since = uuid.uuid4().hex.encode(), None, time.monotonic()
    while internal_kv._internal_kv_put(_LOCK_KEY, mine, overwrite=False, namespace=KV_NAMESPACE):
        current = internal_kv._internal_kv_get(_LOCK_KEY, namespace=KV_NAMESPACE)
        if current != holder:
            holder, since = current, time.monotonic()
        elif time.monotonic() - since > _LOCK_LAPSES_AFTER_S:
            internal_kv._internal_kv_del(_LOCK_KEY, namespace=KV_NAMESPACE)
        time.sleep(0.05)
    try:
        yield
    finally:
        internal_kv._internal_kv_del(_LOCK_KEY, namespace=KV_NAMESPACE)


def applications() -> dict[str, dict[str, Any]]:
    """Serve's details of each application. Unlike `serve.status`, they say which replicas have a node."""
    try:
        client = _get_global_client()
    except RayServeException:
        return {}
    return dict(client.get_serve_details()["applications"]) if client else {}


def deploy_if_absent(name: str, application: serve.Application) -> None:
    """Under `serve_lock`. Returns before the replicas have started."""
    status = applications().get(name, {}).get("status")
    if status in ("DELETING", "DEPLOY_FAILED"):
        serve.delete(name)
    elif status:
        return
    serve.start(proxy_location="Disabled", logging_config=_QUIET)
    target = serve.RunTarget(application, name, None, logging_config=_QUIET, external_scaler_enabled=True)
    serve.run_many([target], wait_for_applications_running=False)


def ensure_app(name: str, application: serve.Application) -> None:
    """Deploys the application unless it exists, and waits until it runs."""
    with serve_lock():
        deploy_if_absent(name, application)
    while (details := applications().get(name, {})).get("status") != "RUNNING":
        if details.get("status", "DELETING") in ("DEPLOY_FAILED", "DELETING"):
            raise Halt(f"The {name} deployment did not start: {failure_message(details)}")
        time.sleep(0.1)


def keep_replica_on_loopback() -> None:
    """For a replica's constructor. Even on a local cluster, Serve opens its gRPC port on every interface."""
    from ray._common.tls_utils import add_port_to_grpc_server

    def add_on_loopback(server: Any, _address: str) -> Any:
        return add_port_to_grpc_server(server, "127.0.0.1:0")

    if get_node_ip_address() == "127.0.0.1":
        mock.patch("ray.serve._private.replica.add_port_to_grpc_server", add_on_loopback).start()


def failure_message(details: dict[str, Any]) -> str:
    """The exception at the end of the traceback that Serve reports."""
    messages = [deployment["message"] for deployment in details.get("deployments", {}).values()]
    text = "\n".join(filter(None, messages)) or details.get("message") or "it was deleted"
    lines = text.strip().splitlines()
    last_frame = max((index for index, line in enumerate(lines) if line.startswith("  ")), default=-1)
    return "\n".join(lines[last_frame + 1 :] or lines[-1:])
