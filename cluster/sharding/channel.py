"""A two-way stream between the driver and one shard.

Ray can stream results out of a task, but not work into it. Over this channel a slot is refilled as soon
as it is free, a stop reaches every shard at once, and each side sees the other die.
"""

import asyncio
import pickle
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

_TOKEN_BYTES = 32
PULSE_EVERY_S = 1.0
PULSES_MISSED = 20
_PULSE = "pulse"


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    token: bytes = field(repr=False)


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self.fell_silent = False

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
            self._writer.write(len(payload).to_bytes(8) + payload)

    async def receive(self) -> Any:
        """None once the other side has closed or died."""
        try:
            size = int.from_bytes(await self._reader.readexactly(8))
            return pickle.loads(await self._reader.readexactly(size))
        except (asyncio.IncompleteReadError, OSError):
            return None

    async def while_alive(self) -> AsyncIterator[Any]:
        """Messages, until the other side closes or falls silent: a vanished machine closes nothing.

        Silence is counted in our own pulses, not by the clock: this side may have been suspended too.
        """
        unanswered = 0

        async def pulse() -> None:
            nonlocal unanswered
            while unanswered <= PULSES_MISSED:
                self.send(_PULSE)
                unanswered += 1
                await asyncio.sleep(PULSE_EVERY_S)
            self.fell_silent = True
            self.abort()

        pulsing = asyncio.create_task(pulse())
        try:
            while (message := await self.receive()) is not None:
                unanswered = 0
                if message != _PULSE:
                    yield message
        finally:
            pulsing.cancel()

    async def close(self) -> None:
        """After what was sent has left."""
        self._writer.close()
        with suppress(OSError):
            await asyncio.wait_for(self._writer.wait_closed(), PULSES_MISSED * PULSE_EVERY_S)

    def abort(self) -> None:
        self._writer.transport.abort()


@asynccontextmanager
async def listen(host: str, on_connect: Callable[[Channel], Awaitable[None]]) -> AsyncIterator[Address]:
    """Nothing is unpickled from a peer that lacks the token, which only this run's Ray tasks are given."""
    token = secrets.token_bytes(_TOKEN_BYTES)

    async def greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
            offered = await asyncio.wait_for(reader.readexactly(_TOKEN_BYTES), 30)
            if secrets.compare_digest(offered, token):
                await on_connect(Channel(reader, writer))
                return
        writer.close()

    server = await asyncio.start_server(greet, host, 0, limit=1 << 20)
    try:
        yield Address(host, server.sockets[0].getsockname()[1], token)
    finally:
        server.close()


async def dial(address: Address) -> Channel:
    reader, writer = await asyncio.open_connection(address.host, address.port, limit=1 << 20)
    writer.write(address.token)
    return Channel(reader, writer)
