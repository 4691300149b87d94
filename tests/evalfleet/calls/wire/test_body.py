"""Slow is told from dead by progress."""

import asyncio
import json

import pytest
from aiohttp import web

from evalfleet.calls.wire.body import Pulse, receive
from evalfleet.errors import ModelError
from tests.support.api_calls import chat
from tests.support.virtual_time import now, run_in_virtual_time

USAGE = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}


def event(content):
    return f"data: {json.dumps(content, ensure_ascii=False)}\r\n\r\n".encode()


def delta(finish_reason=None, **fields):
    return event({"model": "m1", "choices": [{"delta": fields, "finish_reason": finish_reason}]})


def stream(*events):
    return web.Response(body=b"".join(events), content_type="text/event-stream")


async def spaced(chunks, seconds):
    for chunk in chunks:
        await asyncio.sleep(seconds)
        yield chunk


async def patiently(chunks, pulse):
    async with pulse.within(600):
        return await receive({"max_tokens": 32_000}, "text/event-stream", chunks, pulse)


def test_an_answer_of_hours_is_waited_for_and_so_is_the_call_queued_behind_it():
    async def both():
        pulse, end = Pulse(), delta("stop", content="!")
        slow = patiently(spaced([delta(content="a")] * 100 + [end], 100), pulse)
        return await asyncio.gather(slow, patiently(spaced([end], 10_500), pulse))

    slow, queued = run_in_virtual_time(both())
    assert (slow["choices"][0]["text"], queued["choices"][0]["text"]) == ("a" * 100 + "!", "!")


def test_a_server_that_only_keeps_the_connection_open_is_given_up():
    async def moment_of_giving_up():
        with pytest.raises(TimeoutError):
            await patiently(spaced([delta(content="a")] + [b": ping\n\n"] * 1000, 10), Pulse())
        return now()

    assert run_in_virtual_time(moment_of_giving_up()) == 610


async def test_a_stream_may_be_split_anywhere():
    whole = delta(content="数") + delta("stop", content="学") + b"data: [DONE]"
    reply = await patiently(spaced([bytes([byte]) for byte in whole], 0), Pulse())
    assert reply["choices"][0]["message"] == {"content": "数学"}


async def test_an_endless_reply_fails_its_call():
    with pytest.raises(ModelError, match="far longer"):
        await receive({"max_tokens": 1}, "application/json", spaced([bytes(1 << 24)] * 100, 0), Pulse())


async def test_a_long_reply_is_streamed_and_a_broken_stream_is_no_answer(model, api):
    replies = [
        stream(delta(content="3")),
        stream(delta(content="3"), event({"error": {"message": "Upstream"}}), delta("stop")),
        stream(delta(reasoning="Hm."), delta(content="4"), delta("length", content="2"), event(USAGE)),
    ]
    api.reply = lambda body: replies.pop(0) if body.get("stream") else "short"
    assert (await model.generate(chat())).text == "short"
    generation = await model.generate(chat(max_tokens=32_000))
    assert (generation.thinking, generation.text, generation.finish_reason) == ("Hm.", "42", "length")
    assert (generation.prompt_tokens, generation.completion_tokens, generation.served.model) == (3, 2, "m1")


async def test_a_model_that_may_not_be_streamed_gets_time_for_its_tokens(connect, api):
    async def slowly(body):
        if body.get("stream"):
            return web.Response(status=400, text="Your organization must be verified to stream this model.")
        await asyncio.sleep(0.3)
        return "4"

    api.reply = slowly
    model = await connect(request_timeout=0.2)
    assert (await model.generate(chat(max_tokens=1_000_000))).text == "4"
