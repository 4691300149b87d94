import asyncio
from dataclasses import replace

from cluster.sharding.channel import dial, listen


async def test_only_a_peer_with_the_token_is_heard():
    heard = []

    async def echo(channel):
        heard.append(await channel.receive())
        channel.send(heard[-1])
        await channel.close()

    async with listen("127.0.0.1", echo) as address:
        stranger, shard = await dial(replace(address, token=bytes(32))), await dial(address)
        stranger.send("stranger")
        shard.send("shard")
        assert await asyncio.gather(stranger.receive(), shard.receive()) == [None, "shard"]
        assert await shard.receive() is None
    assert heard == ["shard"]
