"""Both of our clients against a real server: the judge's `openai` one, and the lean one of `--base-url`."""

from typing import Literal

import pytest
from pydantic import BaseModel

from evalfleet.calls.access import Access
from evalfleet.calls.server import ServerConnector
from evalfleet.calls.serving import OnServer
from evalfleet.errors import ContextOverflow, Halt
from evalfleet.grading import Answer
from evalfleet.models import Request, Sampling
from judge.llm import LlmGrader
from judge.structured import ask_for
from tests.support.api_calls import ask, caller_of, model_of
from tests.support.tiny_models import SMOL
from tests.support.vllm_server import CONTEXT_TOKENS, KEY, vllm_url  # noqa: F401

pytestmark = pytest.mark.slow

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]


class Capital(BaseModel):
    city: Literal["Paris", "Rome"]


@pytest.fixture
def url(request):
    return request.getfixturevalue("vllm_url")


@pytest.fixture
def judge(gateway, url, tmp_path):
    return model_of(gateway, caller_of(url, name=SMOL, key=KEY, cache=tmp_path, request_timeout=200))


@pytest.fixture
async def server(url):
    choice = OnServer(name=SMOL, base_url=url, api_key_env=None, wait_timeout=30, request_timeout=200)
    async with ServerConnector(choice, Access(url, KEY)).connect() as model:
        yield model


async def test_both_clients_get_the_same_chat_reply(judge, server):
    request = Request(FRANCE, Sampling(max_tokens=20, stop=(".",)))
    generation = await judge.generate(request)
    assert generation == await server.generate(request)
    assert (generation.text, generation.finish_reason) == ("The capital of France is Paris", "stop")
    assert generation.prompt_tokens > generation.completion_tokens > 0


async def test_a_raw_completion(server):
    assert await server.healthy() == [SMOL]
    generation = await server.generate(ask("1, 2, 3, 4, 5,", max_tokens=6))
    assert (generation.text, generation.finish_reason) == (" 6, 7,", "length")


async def test_a_schema_constrains_the_reply(judge, server):
    for model in (judge, server):
        assert await ask_for(model, Request(FRANCE, Sampling(max_tokens=20)), Capital) == Capital(
            city="Paris"
        )


async def test_a_real_verdict_is_read_and_a_cut_off_one_is_not(judge, gateway):
    answer = Answer(question="What is 2 + 2?", response="4", reference="4")
    assert (await LlmGrader(judge, None, 200).grade(answer)).correct is not None
    cut_off = await LlmGrader(judge, None, 3).grade(answer)
    assert cut_off.correct is None
    assert "cut off" in cut_off.reason
    assert gateway.limits()[0]["refused_parameters"] == []


@pytest.mark.parametrize(
    "too_long",
    [
        ask("word " * 2 * CONTEXT_TOKENS, max_tokens=1),
        Request([{"role": "user", "content": "word " * 2 * CONTEXT_TOKENS}], Sampling(max_tokens=1)),
        Request(FRANCE, Sampling(max_tokens=2 * CONTEXT_TOKENS)),
    ],
)
async def test_context_overflow(judge, server, too_long):
    for model in (judge, server):
        with pytest.raises(ContextOverflow):
            await model.generate(too_long)


async def test_the_server_itself_lowers_max_tokens_to_the_room_that_is_left(judge):
    generation = await judge.generate(Request(FRANCE, Sampling(max_tokens=CONTEXT_TOKENS - 5, stop=(".",))))
    assert generation.text == "The capital of France is Paris"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"name": SMOL, "key": "wrong-key"}, "rejected the key"),
        ({"name": "gone", "key": KEY}, "no model gone"),
    ],
)
async def test_halts(gateway, url, settings, cause):
    with pytest.raises(Halt, match=cause):
        await model_of(gateway, caller_of(url, **settings)).generate(ask())
