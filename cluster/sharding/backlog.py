"""The work that a run still has to do, worked out from what is stored."""

from collections import deque
from collections.abc import Iterator, Sequence

from cluster.sharding.messages import Job
from evalfleet.store.records import Key, Record
from evalfleet.store.writer import RunWriter
from evalfleet.task import Sample


class Backlog:
    """Jobs are made as they are taken, so that a large run holds only its samples."""

    def __init__(self, samples: Sequence[Sample], repeats: int, writer: RunWriter) -> None:
        self._samples = samples
        self._repeats = repeats
        self._finished = writer.finished
        self._length = 0
        history: set[Key] = set()
        for group, repeat in self._unfinished():
            self._length += 1
            history.update(key for sample in group if (key := (sample.id, repeat)) in self._finished)
        self._stored: dict[Key, Record] = writer.waiting_generations()
        self.to_generate = len(samples) * repeats - len(self._finished) - len(self._stored)
        self._stored |= writer.finished_rows(history)
        self._fresh = self._unfinished()
        self._returned: deque[Job] = deque()

    def __len__(self) -> int:
        return self._length

    def take(self, count: int) -> list[Job]:
        count = max(0, min(count, self._length))
        self._length -= count
        return [self._returned.popleft() if self._returned else self._next() for _ in range(count)]

    def put_back(self, job: Job) -> None:
        self._returned.append(job)
        self._length += 1

    def _next(self) -> Job:
        group, repeat = next(self._fresh)
        rows = {sample.id: row for sample in group if (row := self._stored.pop((sample.id, repeat), None))}
        return Job(repeat, group, rows)

    def _unfinished(self) -> Iterator[tuple[list[Sample], int]]:
        """A sample's repeats are neighbours, so that they share a cached prefix."""
        groups: dict[str, list[Sample]] = {}
        for sample in self._samples:
            if sample.group is not None:
                groups.setdefault(sample.group, []).append(sample)
        for sample in self._samples:
            group = [sample] if sample.group is None else groups.pop(sample.group, [])
            for repeat in range(self._repeats):
                if any((member.id, repeat) not in self._finished for member in group):
                    yield group, repeat
