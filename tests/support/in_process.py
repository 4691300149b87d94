"""The whole driver, with shards on its own event loop in place of Ray tasks. A run takes milliseconds."""

import pickle
from contextlib import nullcontext
from unittest import mock

import pytest
from tenacity import wait_none

from cluster.cli import dispatch
from cluster.sharding.shard import serve_driver


class LocalLauncher:
    def __init__(self, briefing):
        self._pickled = pickle.dumps(briefing)

    async def __call__(self, driver, number, slots):
        await serve_driver(pickle.loads(self._pickled), driver, number, slots)


@pytest.fixture
def evalfleet(capsys):
    """Runs the `evalfleet` command, and returns what it printed."""

    def command(*arguments, expect=0):
        with (
            mock.patch("cluster.run.driver.ray_cluster", nullcontext),
            mock.patch("cluster.run.driver.announce"),
            mock.patch("cluster.sharding.ray_tasks.RayLauncher", LocalLauncher),
            mock.patch(
                "cluster.sharding.ray_tasks.slots_per_shard",
                lambda slots: list(filter(None, [slots // 2, -(-slots // 2)])),
            ),
            mock.patch("evalfleet.calls.retries.wait_random_exponential", lambda **_: wait_none()),
        ):
            code = dispatch(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert code == expect, printed.out + printed.err
        return printed

    return command
