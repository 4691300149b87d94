"""Word of what a run is doing. The command prints it; in Python it goes to the logger `evalfleet`."""

import logging

log = logging.getLogger("evalfleet")


def say(message: str) -> None:
    log.info("%s", message)
