"""Worker processes that outlive a run. Each hosts one shard of every run that shares its slots."""

import asyncio
import pickle
import platform
import resource
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cluster.sharding.channel import Address, Channel, dial, listen
from cluster.sharding.shard import serve_driver
from cluster.sharding.slots import Capacity
from evalfleet.errors import BadInput, describe
from evalfleet.system.garbage import collect_seldom

StartWorker = Callable[[Address, int, Callable[[], bool]], Awaitable[None]]
"""Runs a worker, given the driver's address, its seat, and a way to ask whether it has fallen silent."""


class WorkerLost(Exception):
    pass


@dataclass(frozen=True)
class _Order:
    briefing: bytes
    """Pickled by hand, so that a worker that cannot read it can say why."""
    driver: Address
    number: int


class Crew:
    """The driver's side: a worker for each seat, started when it is needed, and again if it is lost."""

    def __init__(self, host: str, start: StartWorker, slots: Sequence[int]) -> None:
        self.host = host
        self.slots = slots
        self._start = start
        self._workers: dict[int, _Worker] = {}

    async def run_shard(self, briefing: bytes, driver: Address, number: int, seat: int) -> None:
        if seat not in self._workers or self._workers[seat].life.done():
            self._workers[seat] = _Worker(self.host, self._start, seat)
        await self._workers[seat].carry_out(_Order(briefing, driver, number))

    async def dismiss(self) -> None:
        for worker in self._workers.values():
            worker.life.cancel()
        await asyncio.gather(*(worker.life for worker in self._workers.values()), return_exceptions=True)


class _Worker:
    def __init__(self, host: str, start: StartWorker, seat: int) -> None:
        self._channel: Channel | None = None
        self._orders: dict[tuple[Address, int], tuple[_Order, asyncio.Future[Exception | None]]] = {}
        self._hung_up = asyncio.get_running_loop().create_future()
        self.life = asyncio.create_task(self._live(host, start, seat))

    async def carry_out(self, order: _Order) -> None:
        ended: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self._orders[order.driver, order.number] = order, ended
        if self._channel:
            self._channel.send(order)
        either: list[asyncio.Future[Any]] = [ended, self.life]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if error := (ended if ended.done() else self.life).result():
            raise error

    async def _live(self, host: str, start: StartWorker, seat: int) -> Exception:
        """Returns why the worker ended."""
        async with listen(host, self._attend) as address:
            process = asyncio.ensure_future(start(address, seat, self._is_silent))
            try:
                await asyncio.wait([process, self._hung_up], return_when=asyncio.FIRST_COMPLETED)
                if self._is_silent():
                    return WorkerLost("it fell silent")
                await asyncio.wait([process], timeout=1)
                error = process.exception() if process.done() else None
                return error if isinstance(error, Exception) else WorkerLost("it closed its connection")
            finally:
                process.cancel()
                if self._channel:
                    self._channel.abort()

    def _is_silent(self) -> bool:
        return bool(self._channel and self._channel.fell_silent)

    async def _attend(self, channel: Channel) -> None:
        self._channel = channel
        for order, _ in self._orders.values():
            channel.send(order)
        try:
            async for driver, number, error in channel.while_alive():
                self._orders.pop((driver, number))[1].set_result(error)
        finally:
            self._hung_up.set_result(None)


def run_shards(driver: Address, slots: int, cores: int | None) -> None:
    """The Ray task."""
    collect_seldom()
    # Each slot holds a connection, and the usual soft limit is 1,024 files.
    with suppress(ValueError, OSError):
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    asyncio.run(work_for(driver, Capacity(slots, cores)))


async def work_for(driver: Address, capacity: Capacity) -> None:
    """Orders are taken on their own thread, so that a task that blocks the shards is not taken for dead."""
    shards = asyncio.get_running_loop()

    async def carry_out(order: _Order, channel: Channel) -> None:
        work = asyncio.run_coroutine_threadsafe(_serve(order, capacity), shards)
        channel.send((order.driver, order.number, await asyncio.wrap_future(work)))

    async def take_orders() -> None:
        channel = await dial(driver)
        _running = [asyncio.create_task(carry_out(order, channel)) async for order in channel.while_alive()]

    def keep_in_touch() -> None:
        try:
            asyncio.run(take_orders())
        finally:
            with suppress(RuntimeError):
                shards.call_soon_threadsafe(dismissed.set)

    dismissed = asyncio.Event()
    threading.Thread(target=keep_in_touch, daemon=True).start()
    await dismissed.wait()


async def _serve(order: _Order, capacity: Capacity) -> Exception | None:
    try:
        await serve_driver(pickle.loads(order.briefing), order.driver, order.number, capacity)
    except ImportError as error:
        return BadInput(
            f"A worker on {platform.node()} cannot load the task: {error}. Install it on every node, "
            "or run it from its own folder as `evalfleet run module:Task`."
        )
    except Exception as error:
        return error if isinstance(error, BadInput) else WorkerLost(describe(error))
    return None
