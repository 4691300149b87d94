"""What the driver and a shard say to each other."""

from dataclasses import dataclass, field
from typing import Any

from evalfleet.calls.ledger import Tally
from evalfleet.calls.serving import Connector
from evalfleet.errors import BadInput, Halt
from evalfleet.store.records import Key, Record
from evalfleet.task import Sample, Task
from judge.assembly import Grading


@dataclass(frozen=True)
class Briefing:
    """The same for every shard of a run."""

    task: Task[Any]
    connectors: dict[str, Connector]
    absent: list[str]
    """The roles that were not started, since there are only stored generations to grade."""
    grading: Grading
    turn: int
    """Of runs that share slots, the one with the lowest is served first."""


class ModelNeeded(Halt):
    """The task's `score` has called a model that is absent."""


@dataclass(slots=True)
class Job:
    """One repeat of one group. It takes one slot, until its last sample is generated."""

    repeat: int
    samples: list[Sample]
    stored: dict[str, Record]
    """By sample id, the rows that exist already. One without a status waits for its verdict."""

    def unfinished(self) -> list[Key]:
        ids = (sample.id for sample in self.samples)
        return [(each, self.repeat) for each in ids if not self.stored.get(each, {}).get("status")]


@dataclass(slots=True)
class Report:
    """From a shard: everything since its last report."""

    records: list[Record]
    freed_slots: int
    usage: dict[str, Tally]
    reservations: list[tuple[int, float]] = field(default_factory=list)
    """Ticket and dollars."""
    settlements: list[tuple[float, float]] = field(default_factory=list)
    """Dollars reserved and spent."""
    halt: Halt | BadInput | None = None


@dataclass(frozen=True)
class Grant:
    ticket: int
    usd: float
    refusal: Halt | None = None


@dataclass(frozen=True)
class Stop:
    """Start nothing new, and end once the calls in flight have, or after this long."""

    grace_s: float
