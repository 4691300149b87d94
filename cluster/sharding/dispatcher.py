"""The driver's loop: keep every shard's slots full, store what comes back, replace what dies."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from cluster.sharding.backlog import Backlog
from cluster.sharding.channel import Address, Channel, listen
from cluster.sharding.messages import Grant, Job, ModelNeeded, Report, Stop
from cluster.sharding.recorder import Recorder
from cluster.sharding.workers import WorkerLost
from evalfleet.errors import BadInput, Halt, describe
from evalfleet.store.records import Key, key_of
from evalfleet.system.log import say

Launch = Callable[[Address, int, int], Awaitable[None]]
"""Runs a shard, given the driver's address, its number and its seat. It ends when its channel closes."""

FEWEST_SLOTS = 8
FLUSH_EVERY_S = 1.0
HALT_GRACE_S = 10.0
_DEATHS_WITHOUT_PROGRESS = 4


@dataclass
class _Shard:
    slots: int
    channel: Channel | None = None
    jobs: dict[Key, Job] = field(default_factory=dict)
    """By the key of each row that it still owes."""
    slots_taken: int = 0
    reserved: list[float] = field(default_factory=list)
    asking: set[asyncio.Task[None]] = field(default_factory=set)
    gone: asyncio.Event = field(default_factory=asyncio.Event)
    reported: bool = False


class Dispatcher:
    def __init__(
        self, backlog: Backlog, recorder: Recorder, host: str, launch: Launch, seats: Sequence[int]
    ) -> None:
        """`seats` are the slots of each worker. A small run leaves some workers alone."""
        self.cause: Halt | BadInput | None = None
        self._backlog = backlog
        self._recorder = recorder
        self._host = host
        self._launch = launch
        seats = seats[: math.ceil(len(backlog) / FEWEST_SLOTS)]
        self._seats = [min(slots, math.ceil(len(backlog) / len(seats))) for slots in seats]
        self._shards: dict[int, _Shard] = {}
        self._launched = 0
        self._stopping = asyncio.Event()

    async def run(self) -> None:
        """Afterwards, `cause` says why it stopped short, if it did."""
        async with listen(self._host, self._attend) as address:
            keepers = [
                asyncio.create_task(self._keep_shard(address, seat)) for seat in range(len(self._seats))
            ]
            pending = set(keepers)
            await self._recorder.warm_up()
            while pending:
                _, pending = await asyncio.wait(pending, timeout=FLUSH_EVERY_S)
                await self._flush()
        for keeper in keepers:
            keeper.result()

    def stop(self, cause: Halt | BadInput | None, grace_s: float) -> None:
        self.cause = self.cause or cause
        self._stopping.set()
        for shard in self._shards.values():
            if shard.channel:
                shard.channel.send(Stop(grace_s))
            else:
                shard.gone.set()
            # A shard whose event loop is stuck cannot obey.
            asyncio.get_running_loop().call_later(grace_s + 2, shard.gone.set)

    async def _flush(self) -> None:
        try:
            await self._recorder.flush()
        except (Halt, BadInput) as cause:
            self.stop(cause, 0)

    async def _keep_shard(self, address: Address, seat: int) -> None:
        deaths = 0
        while not self._stopping.is_set():
            number, self._launched = self._launched, self._launched + 1
            shard = self._shards[number] = _Shard(self._seats[seat])
            failure = await self._until_gone(
                shard, asyncio.ensure_future(self._launch(address, number, seat))
            )
            self._reclaim(self._shards.pop(number))
            if self._stopping.is_set():
                return
            deaths = 1 if shard.reported else deaths + 1
            if deaths == _DEATHS_WITHOUT_PROGRESS:
                self.stop(Halt(f"A worker died {deaths} times in a row: {failure}"), HALT_GRACE_S)
            else:
                say(f"A worker died ({failure}). Its unfinished samples go to another.")

    async def _until_gone(self, shard: _Shard, worker: asyncio.Future[None]) -> str:
        """Returns what Ray knows about why the shard ended."""

        def on_worker_end(_: object) -> None:
            # Its last report may still be on the way. A node that vanished never closes the channel.
            asyncio.get_running_loop().call_later(2 if shard.channel else 0, shard.gone.set)

        worker.add_done_callback(on_worker_end)
        await shard.gone.wait()
        if shard.channel:
            shard.channel.abort()
            shard.channel = None
        if not self._stopping.is_set():
            await asyncio.wait([worker], timeout=1)
        worker.cancel()
        with suppress(asyncio.CancelledError):
            try:
                await worker
            except BadInput as error:
                self.stop(error, HALT_GRACE_S)
            except Exception as error:
                return str(error) if isinstance(error, WorkerLost) else describe(error)
        return "it closed its connection"

    def _reclaim(self, shard: _Shard) -> None:
        for asking in shard.asking:
            asking.cancel()
        for usd in shard.reserved:
            self._recorder.ledger.settle(usd, usd)
        for job in {id(job): job for job in shard.jobs.values()}.values():
            self._backlog.put_back(job)
        for other in self._shards.values():
            self._refill(other)

    async def _attend(self, channel: Channel) -> None:
        shard = self._shards.get(await channel.receive())
        if shard is None or shard.gone.is_set():
            channel.abort()
            return
        shard.channel = channel
        try:
            self._refill(shard)
            while (report := await channel.receive()) and shard.channel:
                self._take_in(shard, report)
        except Exception as error:
            self.stop(Halt(f"A worker's results cannot be taken in: {describe(error)}"), 0)
        finally:
            shard.gone.set()

    def _take_in(self, shard: _Shard, report: Report) -> None:
        if not self._stopping.is_set():
            self._recorder.start_clock()
        for record in report.records:
            key = key_of(record)
            job = shard.jobs.pop(key) if record.get("status") else shard.jobs[key]
            job.stored[key[0]] = record
            shard.reported = True
        shard.slots_taken -= report.freed_slots
        if report.halt and not self._stopping.is_set():
            self.stop(report.halt, 0 if isinstance(report.halt, ModelNeeded) else HALT_GRACE_S)
        self._refill(shard)
        self._recorder.add(report.records, report.usage)
        for reserved, spent in report.settlements:
            if reserved in shard.reserved:
                shard.reserved.remove(reserved)
            self._recorder.ledger.settle(reserved, spent)
        for ticket, usd in report.reservations:
            asking = asyncio.create_task(self._reserve(shard, ticket, usd))
            shard.asking.add(asking)
            asking.add_done_callback(shard.asking.discard)
        is_over = not self._backlog and not any(each.jobs for each in self._shards.values())
        if is_over or (self._recorder.has_enough and not self._stopping.is_set()):
            self._recorder.stop_clock()
            self.stop(None, 0)

    def _refill(self, shard: _Shard) -> None:
        if shard.channel is None or self._stopping.is_set():
            return
        # Jobs in reserve hide the round trip. Towards the end there are none, so that no job waits
        # behind one shard's slow samples while another shard idles.
        in_reserve = min(shard.slots, len(self._backlog) // (4 * len(self._seats)))
        if jobs := self._backlog.take(shard.slots + in_reserve - shard.slots_taken):
            shard.slots_taken += len(jobs)
            shard.jobs.update((key, job) for job in jobs for key in job.unfinished())
            shard.channel.send(jobs)

    async def _reserve(self, shard: _Shard, ticket: int, usd: float) -> None:
        try:
            await self._recorder.ledger.reserve(usd)
            shard.reserved.append(usd)
            grant = Grant(ticket, usd)
        except Halt as refusal:
            grant = Grant(ticket, usd, refusal)
        if shard.channel:
            shard.channel.send(grant)
