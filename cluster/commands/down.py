"""Ends what `evalfleet up` started: the service and, if it started one, the local Ray head."""

import multiprocessing
import os
from contextlib import suppress

from cluster.connect import ray_cluster, running_cluster
from cluster.console import say
from cluster.flags import parse_flags
from cluster.service.head import Head, one_command_at_a_time, own_head
from evalfleet.options import Settings

_WIND_DOWN_S = 60


def main(argv: list[str]) -> int:
    parse_flags(Settings, argv, "evalfleet down", __doc__)
    with one_command_at_a_time():
        head = own_head()
        if head and not head.is_running():
            head.end()
            say("The Ray head that `up` started had already died. What was left of it has been removed.")
            head = None
        if head and not _names_another_cluster(head):
            _end_head(head)
        elif not (running_cluster() and _remove_service()):
            say("The service is not up.")
    return 0


def _names_another_cluster(head: Head) -> bool:
    named = os.environ.get("RAY_ADDRESS", "").replace("localhost", "127.0.0.1")
    return ":" in named and "://" not in named and named != head.address


def _end_head(head: Head) -> None:
    # In a process of its own, since a call to a cluster that has hung never returns.
    winding_down = multiprocessing.get_context("fork").Process(target=_wind_down, args=(head.address,))
    winding_down.start()
    winding_down.join(_WIND_DOWN_S)
    winding_down.kill()
    head.end()
    say(f"Stopped the service, and the Ray head at {head.address}. Unfinished runs can be resumed.")


def _wind_down(address: str) -> None:
    """Lets the running jobs store what they have. If that fails, they lose at most a few seconds of work."""
    os.environ["RAY_ADDRESS"] = address
    with suppress(Exception), ray_cluster():
        from cluster.service import deployment

        if (service := deployment.deployed()) and service[1] == "RUNNING":
            deployment.wind_down(_WIND_DOWN_S)


def _remove_service() -> bool:
    with ray_cluster():
        from cluster.service import deployment

        if not deployment.deployed():
            return False
        deployment.remove()
    say("Stopped the service. The Ray cluster, and the runs on it, go on.")
    return True
