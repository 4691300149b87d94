"""What both engines have to do with adapters."""

import asyncio
import shutil

import pytest

from evalfleet.errors import BadInput
from evalfleet.models import Request, Sampling
from tests.support.tiny_models import (
    adapter_in,
    engine_likelihoods,
    plain_greedy,
    plain_likelihoods,
    save_adapter,
    save_tiny_model,
)

SHOTS = "Question: 1 + 1?\nAnswer: 2\n\n" * 3
QUESTIONS = [(f"{SHOTS}Question: 2 + 2?\nAnswer:", [" 4", " five"]), (SHOTS, ["A", "B"])]


async def check_adapters_score_as_merged_models(engine, base, scratch):
    uneven = {"use_rslora": True, "rank_pattern": {"v_proj": 2}, "alpha_pattern": {"0.mlp.up_proj": 3}}
    saved = [save_adapter(base, scratch / "plain", 1), save_adapter(base, scratch / "uneven", 2, **uneven)]
    variants = [(None, base), *((adapter_in(folder), merged) for folder, merged in saved)]

    async def answers(adapter):
        values, _ = await engine_likelihoods(engine, QUESTIONS, adapter)
        return values, [(await engine.generate(Request(SHOTS, Sampling(max_tokens=8)), adapter)).text]

    expected = [(plain_likelihoods(name, QUESTIONS), plain_greedy(name, [SHOTS], 8)) for _, name in variants]
    assert len({texts[0] for _, texts in expected}) == len(variants)
    assert await asyncio.gather(*(answers(adapter) for adapter, _ in variants * 2)) == expected * 2
    # A checkpoint may be deleted while it is being evaluated.
    shutil.rmtree(saved[0][0])
    assert await answers(variants[1][0]) == expected[1]


async def check_adapters_that_do_not_fit_are_refused(engine, base, scratch, **sizes):
    others = {"deeper": {"num_hidden_layers": 3}, "narrower": {"intermediate_size": 16}}
    bases = {name: save_tiny_model(scratch / name, **sizes | change) for name, change in others.items()}
    for adapter, message in [
        *((save_adapter(other, scratch / f"{name}-lora")[0], "right base") for name, other in bases.items()),
        (save_adapter(base, scratch / "embedding", target_modules=["embed_tokens"])[0], "Merge it"),
    ]:
        with pytest.raises(BadInput, match=message):
            await engine_likelihoods(engine, QUESTIONS, adapter_in(adapter))
    folder, _ = save_adapter(base, scratch / "overwritten")
    began_with = adapter_in(folder)
    (folder / "adapter_model.safetensors").write_bytes(b"cut short")
    for adapter, message in [(began_with, "not the adapter that the run"), (adapter_in(folder), "be read")]:
        with pytest.raises(BadInput, match=message):
            await engine_likelihoods(engine, QUESTIONS, adapter)
    assert (await engine_likelihoods(engine, QUESTIONS))[0] == plain_likelihoods(base, QUESTIONS)
