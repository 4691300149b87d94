"""A shard's way to the replicas.

Serve balances calls, but one call carries many samples. So the shard balances samples over numbered lanes,
and the router gives each lane its own replica.
"""

import asyncio
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from ray import serve
from ray.serve.handle import DeploymentHandle
from ray.serve.request_router import PendingRequest, RequestRouter, RunningReplica

from deployments.batching import BatchedCalls
from evalfleet.calls.retries import with_retries
from evalfleet.calls.serving import Budget
from evalfleet.errors import Halt, TransientError
from evalfleet.models import Generation, Request

_SILENCES_BEFORE_HALT = 3


class LaneRouter(RequestRouter):
    """While a replica is missing, its lane falls on another."""

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        if not candidate_replicas or pending_request is None:
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True
        replicas = sorted(candidate_replicas, key=lambda replica: replica.replica_id.unique_id)
        own = int(pending_request.metadata.session_id or 0) % len(replicas)
        return [[replica] for replica in replicas[own:] + replicas[:own]]


@dataclass(frozen=True)
class ReplicaConnector:
    app: str
    lanes: int
    request_timeout: float

    @asynccontextmanager
    async def connect(self, budget: Budget) -> AsyncIterator["ReplicaModel"]:
        handle = await asyncio.to_thread(serve.get_app_handle, self.app)
        model = ReplicaModel([_Lane(handle, number) for number in range(self.lanes)])
        watchdog = asyncio.create_task(model.watch_for_silence(self.request_timeout))
        try:
            yield model
        finally:
            watchdog.cancel()
            await model.close()


class _Lane:
    def __init__(self, handle: DeploymentHandle[Any], number: int) -> None:
        routed = handle.options(method_name="generate", stream=True, session_id=str(number))
        self.calls = BatchedCalls[Request, Generation](routed)
        self.waiting: set[asyncio.Future[Generation]] = set()
        self.last_heard = time.monotonic()
        self.silences = 0


class ReplicaModel:
    def __init__(self, lanes: list[_Lane]) -> None:
        # Shuffled, so that the shards do not all prefer the same replica.
        self._lanes = random.sample(lanes, len(lanes))
        self._conversations: dict[str, _Lane] = {}

    async def generate(self, request: Request) -> Generation:
        return await with_retries(lambda: self._attempt(request))

    async def watch_for_silence(self, timeout: float) -> None:
        """The timeout is on a replica's silence, so that waiting in a busy engine's queue is no failure."""
        while True:
            await asyncio.sleep(min(timeout / 4, 1))
            for lane in self._lanes:
                if lane.waiting and time.monotonic() - lane.last_heard > timeout:
                    lane.silences += 1
                    cause = f"A replica gave no answer for {timeout:g} s (--request-timeout)."
                    is_final = lane.silences >= _SILENCES_BEFORE_HALT
                    for result in lane.waiting:
                        if not result.done():
                            result.set_exception(Halt(cause) if is_final else TransientError(cause))
                    await lane.calls.close()
                    lane.last_heard = time.monotonic()

    async def close(self) -> None:
        await asyncio.gather(*(lane.calls.close() for lane in self._lanes))

    async def _attempt(self, request: Request) -> Generation:
        lane = self._lane_for(request.conversation)
        if not lane.waiting:
            lane.last_heard = time.monotonic()
        result = lane.calls(request)
        lane.waiting.add(result)
        try:
            generation = await result
        except TransientError:
            # A dead engine fails at once, so its lane would look the emptiest and draw every call.
            # Holding the place for a moment prevents that, and gives Serve time to replace the replica.
            await asyncio.sleep(2)
            raise
        finally:
            lane.waiting.discard(result)
        lane.last_heard, lane.silences = time.monotonic(), 0
        return generation

    def _lane_for(self, conversation: str | None) -> _Lane:
        if conversation in self._conversations:
            return self._conversations[conversation]
        lane = min(self._lanes, key=lambda lane: len(lane.waiting))
        if conversation is not None:
            self._conversations[conversation] = lane
            # To the back, since a conversation between two turns adds nothing to its lane's load.
            self._lanes.remove(lane)
            self._lanes.append(lane)
        return lane
