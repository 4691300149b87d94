"""The simulated engine, noting the environment that it starts in, and failing on a spoiled GPU."""

import asyncio
import json
import os
from pathlib import Path

from tests.support import simulated_engine

PROBED = {"_EVALFLEET_START_ENGINE": "tests.support.probed_engine:start"}


def spoil_gpu(model, device):
    (model / "spoiled.log").write_text(device)


def environments_seen(model):
    return [json.loads(path.read_text()) for path in model.glob("environment-*.log")]


async def start(choice):
    model = Path(choice.name)
    (model / f"environment-{os.getpid()}.log").write_text(json.dumps(dict(os.environ)))
    if (spoiled := model / "spoiled.log").exists():
        with (model / "tries.log").open("a") as tries:
            if spoiled.read_text() == os.environ["CUDA_VISIBLE_DEVICES"]:
                tries.write("x")
                raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        # As with a real model, the bad GPU has failed again and again before the good ones are ready.
        while len((model / "tries.log").read_text()) < 2:
            await asyncio.sleep(0.1)
        await asyncio.sleep(1)
    return await simulated_engine.start(choice)
