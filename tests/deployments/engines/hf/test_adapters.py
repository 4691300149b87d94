import pytest

from tests.support.adapter_checks import (
    check_adapters_score_as_merged_models,
    check_adapters_that_do_not_fit_are_refused,
)
from tests.support.tiny_models import (
    adapter_in,
    byte_tokenizer,
    engine_likelihoods,
    plain_likelihoods,
    running,
    save_adapter,
    save_tiny_model,
)

pytestmark = pytest.mark.filterwarnings("ignore:::peft")


@pytest.mark.parametrize(("model_type", "settings"), [("llama", {}), ("gpt2", {}), ("bloom", {})])
async def test_adapters_score_as_merged_models_do(tmp_path, model_type, settings):
    base = save_tiny_model(tmp_path / "base", model_type, **settings)
    async with running(base) as engine:
        await check_adapters_score_as_merged_models(engine, base, tmp_path)


async def test_an_adapter_that_does_not_fit_is_refused(tiny, tmp_path):
    async with running(tiny) as engine:
        await check_adapters_that_do_not_fit_are_refused(engine, tiny, tmp_path)


async def test_an_adapters_own_chat_template_is_used(tiny, tmp_path):
    folder, merged = save_adapter(tiny, tmp_path / "chat")
    byte_tokenizer("Q: {{ messages[0].content }} A:").save_pretrained(folder)
    question = [([{"role": "user", "content": "Why?"}], [" So"])]
    async with running(tiny) as engine:
        values, _ = await engine_likelihoods(engine, question, adapter_in(folder))
    assert values == plain_likelihoods(merged, [("Q: Why? A:", [" So"])])
