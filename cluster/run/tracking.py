"""Sending a run that has ended to an experiment tracker."""

import threading

from evalfleet.analysis.trackers import Tracker, export
from evalfleet.errors import BadInput, Halt
from evalfleet.system.log import log, say

_one_at_a_time = threading.Lock()


def export_or_say(location: str, tracker: Tracker) -> None:
    """The run is stored, so a tracker's outage is no failure of it."""
    try:
        with _one_at_a_time:
            lines = export([location], tracker)
        say("\n".join(lines))
    except (Halt, BadInput) as error:
        log.warning("%s\nTo send it later: evalfleet export %s --to %s", error, location, tracker)
