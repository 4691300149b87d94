"""How well conversations overlap, against simulated models.

Every model is simulated by a loopback server that only waits. The runs are real ones, on a running Ray
cluster, with the user, the grader and the reward labels going through the judge deployment.
"""

import asyncio
import json
import math
import random
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.api_server import ApiServer
from tests.support.commands import run, task_command
from tests.support.conversations import play_any_role, text_of, write_inputs
from tests.support.model_server import ModelServer
from tests.support.ray_cluster import RayCluster


def simulate(cluster, delay, *, profiles, parallel, sessions):
    """One run, in which a call takes `delay(body)`. Seconds of: the run, its process, its longest profile."""
    own_time = Counter()

    async def play(body):
        seconds, reply = delay(body), play_any_role(body)
        persona = re.search(r"PERSONA-\d+", text_of(body["messages"]))
        if persona and body["messages"][0]["role"] == "system":
            own_time[persona[0]] += seconds
            # The user signs its first message, so that the agent's calls count for its profile too.
            reply = reply.replace("I need help", f"I am {persona[0]}, and I need help")
        await asyncio.sleep(seconds)
        return reply

    with tempfile.TemporaryDirectory() as scratch, ModelServer(play) as agent, ApiServer(play) as api:
        folder = Path(scratch)
        write_inputs(folder, profiles=profiles, problems=1000)
        command = task_command(
            "collab",
            *("--datasets", "sums.jsonl", "--profile-path", "profiles.jsonl", "--n-sessions", sessions),
            *("--parallel-profiles", parallel, "--vllm-agent-url", agent.url, "--reward-mode", "llm"),
            *("--output-dir", "run"),
        )
        env = {"OPENAI_BASE_URL": api.url, "OPENAI_API_KEY": "simulated", "EVALFLEET_CACHE_DIR": scratch}
        started = time.monotonic()
        run(command, env=cluster.env | env, cwd=folder, timeout=600)
        ended = time.monotonic()
        elapsed = json.loads((folder / "run/progress.json").read_text())["elapsed_s"]
    return elapsed, ended - started, max(own_time.values())


def overlap(cluster):
    (alone, alone_process, _), (together, together_process, _) = (
        simulate(cluster, lambda _: 0.4, profiles=10, parallel=parallel, sessions=2) for parallel in (1, 10)
    )
    return {
        "sessions an hour, 1 profile at a time": 20 * 3600 / alone,
        "sessions an hour, 10 profiles at a time": 20 * 3600 / together,
        "their ratio (target: at least 8.5)": alone / together,
        "their ratio by whole process, start-up included": alone_process / together_process,
    }


def uneven(cluster):
    def delay(body):
        """Log-normal around 1 s: one call in twenty takes more than 3.7 s."""
        return math.exp(random.Random(text_of(body["messages"])).gauss(0, 0.8))

    elapsed, process, longest = simulate(cluster, delay, profiles=200, parallel=200, sessions=3)
    return {
        "seconds that the longest of 200 profiles waits for its own calls": longest,
        "the run's time over that (target: at most 1.1)": elapsed / longest,
        "the whole process's time over that, start-up included": process / longest,
    }


def measure():
    with RayCluster(dashboard=False) as cluster:
        return overlap(cluster) | uneven(cluster)


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
