"""Scripted after what the real servers did. tests/evalfleet/calls/test_real_servers.py runs those."""

import json
from dataclasses import replace

import pytest
from aiohttp import web

from evalfleet.errors import BadInput, ContextOverflow
from tests.support.api_calls import ask, chat, server_model
from tests.support.model_server import ModelServer, write_sums


def reply(fingerprint, text="4", prompt_tokens=10):
    choice = {"text": text, "message": {"content": text}}
    usage = {"prompt_tokens": prompt_tokens}
    return web.json_response(
        {"model": "m", "system_fingerprint": fingerprint, "choices": [choice], "usage": usage}
    )


@pytest.mark.parametrize(
    ("fingerprint", "sampling"),
    [
        ("fp_ollama", {"top_k": 5}),
        ("b9222-3c585b3", {"repetition_penalty": 1.2}),
        ("b9222-3c585b3", {"reasoning_effort": "low"}),
    ],
)
async def test_a_setting_that_a_server_is_known_to_ignore_is_refused(model, api, fingerprint, sampling):
    api.reply = lambda body: reply(fingerprint)
    assert (await model.generate(chat())).text == "4"
    with pytest.raises(BadInput, match=f"ignores `{next(iter(sampling))}`"):
        await model.generate(chat(**sampling))


async def test_llama_cpps_copy_of_a_continued_turn_is_removed(model, api):
    api.also_takes += ("continue_final_message", "add_generation_prompt")
    api.reply = lambda body: reply("b9222-3c585b3", "It is 4")
    request = replace(
        chat(), prompt=[*chat().prompt, {"role": "assistant", "content": "It is"}], continues=True
    )
    assert (await model.generate(request)).text == " 4"


async def test_a_prompt_that_ollama_plainly_cut_is_not_answered(model, api):
    api.reply = lambda body: reply("fp_ollama")
    with pytest.raises(ContextOverflow, match="OLLAMA_CONTEXT_LENGTH"):
        await model.generate(chat("word " * 11))


class Ollama(ModelServer):
    """With a context of 300 tokens, each a character, and a template of 9."""

    def __init__(self):
        super().__init__(lambda body: reply("fp_ollama", prompt_tokens=min(300, 9 + len(body["prompt"]))))

    def further_routes(self):
        async def loaded(_):
            return web.json_response({"models": [{"context_length": 300}]})

        async def generate(request):
            if 9 + len((await request.json())["prompt"]) > 300:
                return web.json_response({"error": "the input length exceeds the context length"}, status=400)
            return web.json_response({})

        return [web.get("/api/ps", loaded), web.post("/api/generate", generate)]


async def test_ollama_is_asked_whether_a_long_prompt_fits():
    with Ollama() as server:
        async with server_model(server.url) as model:
            assert (await model.generate(ask("a" * 291))).text == "4"
            with pytest.raises(ContextOverflow, match="Ollama cut the prompt"):
                await model.generate(ask("a" * 292))


def test_a_run_records_what_answered_and_says_that_ollama_templated_its_prompts(evalfleet, tmp_path):
    with Ollama() as server:
        printed = evalfleet(
            *("run", "gsm8k", "--local-data-path", write_sums(tmp_path / "sums.jsonl", 4), "--num-shots", 0),
            *("--base-url", server.url, "--stop", "none", "--output-dir", tmp_path / "run"),
        )
    assert "wrapped each raw prompt" in " ".join((printed.out + printed.err).split())
    [served] = json.loads((tmp_path / "run/progress.json").read_text())["usage"]["model"]["served"]
    assert (served["model"], served["system_fingerprint"], served["calls"]) == ("m", "fp_ollama", 4)
    assert {*served["sent"]} == server.requests[0].keys() - {"model", "prompt"}
    assert "stop" not in served["sent"]
