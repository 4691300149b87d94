import pytest

from evalfleet.system.text import opens_thinking, split_thinking

FAMILIES = [
    ("<think>", "</think>"),
    ("<think:a1>", "</think:a1>"),
    ("<seed:think>", "</seed:think>"),
    ("<ifm|think_fast>", "</ifm|think_fast>"),
    ("<longcat_think>", "</longcat_think>"),
    ("[THINK]", "[/THINK]"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>"),
    ("<|channel>thought\n", "<channel|>"),
    (
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final <|constrain|>json<|message|>",
    ),
    (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>"),
    ("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|>"),
    ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>"),
]


@pytest.mark.parametrize(("opening", "closing"), FAMILIES)
def test_thinking_is_kept_apart_and_holds_no_answer_until_it_ends(opening, closing):
    assert split_thinking(f"{opening}3?{closing}4") == ("3?", "4")
    assert split_thinking(f"3?{closing}4", opened=True) == ("3?", "4")
    assert split_thinking(f"{opening}3?") == ("3?", "")
    assert opens_thinking(f"assistant{opening}")


def test_reasoning_may_follow_the_answer():
    assert split_thinking("4\n<reasoning>2 + 2</reasoning>") == ("2 + 2", "4")
    assert split_thinking("4? <think>Hm.</think>", opened=True) == ("4? Hm.", "")


def test_thinking_that_is_announced_in_words():
    reply = "Here is my thought process: 3? Here's my response: 4"

    assert split_thinking(reply) == ("3?", "4")
    assert split_thinking(f"Well. {reply}") == ("", f"Well. {reply}")


def test_announced_thinking_holds_no_answer_only_if_it_was_cut_off():
    reply = "Here is my thought process: so 3"

    assert split_thinking(reply, cut_off=True) == ("so 3", "")
    assert split_thinking(reply) == ("", reply)
