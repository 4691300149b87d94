"""The operator's budget over all runs. Each job gets a part of it as its own hard `--max-cost`."""

from collections.abc import Sequence
from dataclasses import dataclass

from deployments.api.answers import InvalidFields
from deployments.api.queue.catalogue import RunRecord


@dataclass(frozen=True)
class Budget:
    limit_usd: float
    prices: list[str]

    def part_for(self, queued: RunRecord, asked: float | None, records: Sequence[RunRecord]) -> float | None:
        """Across the run's resumes. None while running ones hold what it may get."""
        others = [record for record in records if record.id != queued.id]
        unspent = self.limit_usd - sum(run.held_usd or 0 for run in others if run.status != "running")
        if unspent <= (queued.held_usd or 0):
            cure = "The operator can raise `evalfleet up --max-cost`."
            raise InvalidFields({"max_cost": f"The service has spent its ${self.limit_usd:g}. {cure}"})
        part = min(asked or unspent, unspent)
        held = sum(run.held_usd or 0 for run in others if run.status == "running")
        return part if part + held <= unspent else None
