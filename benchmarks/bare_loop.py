"""The floor: the same prompts through a bare aiohttp loop that grades and stores nothing.

Usage: python bare_loop.py URL TRAIN_FILE QUESTIONS_FILE. Prints the seconds of the loop alone.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

import aiohttp


async def main(url: str, train: str, questions: str) -> None:
    shots = map(json.loads, Path(train).read_text().splitlines()[:5])
    examples = "".join(f"Question: {row['question']}\nAnswer: {row['answer']}\n\n" for row in shots)
    rows = iter([json.loads(line) for line in Path(questions).read_text().splitlines()])
    start = time.perf_counter()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def work() -> None:
            for row in rows:
                body = {"model": "simulated", "prompt": f"{examples}Question: {row['question']}\nAnswer:"}
                async with session.post(f"{url}/completions", json=body) as reply:
                    assert (await reply.json())["choices"][0]["text"]

        await asyncio.gather(*(work() for _ in range(256)))
    print(time.perf_counter() - start)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
