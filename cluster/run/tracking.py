"""Sending a run that has ended to an experiment tracker."""

from evalfleet.analysis.trackers import Tracker, export
from evalfleet.errors import BadInput, Halt
from evalfleet.system.log import log, say


def export_or_say(location: str, tracker: Tracker) -> None:
    """The run is stored, so a tracker's outage is no failure of it."""
    try:
        say("\n".join(export([location], tracker)))
    except (Halt, BadInput) as error:
        log.warning("%s", error)
