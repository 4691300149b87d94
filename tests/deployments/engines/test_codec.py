import pytest

from deployments.engines.codec import Codec
from evalfleet.errors import BadInput, ContextOverflow, ModelError
from evalfleet.models import Request, Sampling
from tests.support.tiny_models import TEMPLATE, byte_tokenizer

pytest.importorskip("transformers", reason="needs the `cpu` extra")

SYSTEM, USER, ASSISTANT = (
    {"role": role, "content": role[0].upper()} for role in ("system", "user", "assistant")
)
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
ALTERNATING = (
    "{% for m in messages if m.role != 'system' %}{% if (m.role == 'user') != (loop.index is odd) %}"
    "{{ raise_exception('Roles must alternate') }}{% endif %}{% endfor %}"
)


def sent(prompt, template=TEMPLATE):
    tokenizer = byte_tokenizer(template)
    return tokenizer.decode(Codec(tokenizer, None, None).encode(Request(prompt, Sampling())).tokens)


def received(prompt, reply, template=TEMPLATE, stop=(), tokenizer=None, **options):
    """Feeds the reply token by token, as an engine would."""
    tokenizer = tokenizer or byte_tokenizer(template)
    codec = Codec(tokenizer, None, None)
    encoded = codec.encode(Request(prompt, Sampling(stop=stop)))
    tokens = tokenizer.encode(reply, add_special_tokens=False)
    end = next((n for n in range(1, len(tokens)) if codec.reaches_stop(encoded, tokens[:n])), len(tokens))
    return codec.decode(encoded, tokens[:end], **options)


@pytest.mark.parametrize("bos", ["", "{{ bos_token }}", "{{ bos_token * 2 }}"])
def test_a_chat_has_exactly_one_bos(bos):
    assert sent([USER], TEMPLATE.replace("{{ bos_token }}", bos)) == "<s>[user]U[assistant]"


@pytest.mark.parametrize("prompt", ["text", "<s>text"])
def test_a_raw_prompt_gets_the_usual_special_tokens(prompt):
    assert sent(prompt) == "<s>text"


@pytest.mark.parametrize(
    ("template", "messages", "expected"),
    [
        (TEMPLATE, [SYSTEM, ASSISTANT, USER, USER], "[system]S[assistant]A[user]U[user]U"),
        (NO_SYSTEM + TEMPLATE, [SYSTEM, USER], "[user]S\n\nU"),
        (NO_SYSTEM + ALTERNATING + TEMPLATE, [SYSTEM, ASSISTANT, USER], "[user]S[assistant]A[user]U"),
        (ALTERNATING + TEMPLATE, [SYSTEM, ASSISTANT, USER], "[system]S[user]Hello.[assistant]A[user]U"),
        (ALTERNATING + TEMPLATE, [USER, USER], "[user]U\n\nU"),
        (
            TEMPLATE.replace("in messages", "in messages if m.role != 'system'"),
            [SYSTEM, USER],
            "[user]S\n\nU",
        ),
    ],
)
def test_a_conversation_is_changed_only_as_far_as_its_template_demands(template, messages, expected):
    assert sent(messages, template) == f"<s>{expected}[assistant]"


def test_what_cannot_be_sent_says_why():
    with pytest.raises(BadInput, match="--no-chat"):
        sent([USER], None)
    with pytest.raises(ModelError, match="Never"):
        sent([USER], "{{ raise_exception('Never') }}")
    with pytest.raises(ModelError, match="not valid Unicode"):
        sent("half \ud83d")


def test_the_reply_counts_against_the_context():
    codec = Codec(byte_tokenizer(), 10, None)
    assert len(codec.encode(Request("abcd", Sampling(max_tokens=5))).tokens) == 5
    with pytest.raises(ContextOverflow, match=r"5 tokens.* 6 .* 10 tokens"):
        codec.encode(Request("abcd", Sampling(max_tokens=6)))


@pytest.mark.parametrize(
    ("opening", "reply", "expected"),
    [
        ("", "<think>3?</think> 4</s>", ("3?", "4", "stop")),
        ("<think>\n", "3?</think>4</s>", ("3?", "4", "stop")),
        ("<think>\n", "3? or", ("3? or", "", "length")),
        ("", "4<s></s>more", ("", "4", "stop")),
    ],
)
def test_thinking_is_kept_apart_even_where_its_tags_are_special_tokens(opening, reply, expected):
    generation = received([USER], reply, TEMPLATE + opening)
    assert (generation.thinking, generation.text, generation.finish_reason) == expected


def test_raw_and_constrained_replies_keep_their_tags():
    assert received("text", "a</think>b").text == "a</think>b"
    assert received([USER], '"<think>"', TEMPLATE + "<think>", constrained=True).text == '"<think>"'


@pytest.mark.parametrize("stop", ["Question", "问题", "<|separator|>", "\n\n"])
def test_a_reply_ends_at_its_stop_string(stop):
    generation = received("é", f" a long enough ànswer{stop} and on", stop=("Assistant:", stop))
    assert (generation.text, generation.finish_reason) == (" a long enough ànswer", "stop")
    assert generation.completion_tokens == 22 + (1 if "|" in stop else len(stop.encode()))


def test_a_sentencepiece_continuation_keeps_its_leading_space():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.WordLevel({"▁a": 0, "▁b": 1}, "▁a"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    assert received("a", "b b", tokenizer=PreTrainedTokenizerFast(tokenizer_object=backend)).text == " b b"
