"""What known servers do without saying so. Their fingerprints give them away."""

import re

from evalfleet.calls.wire.dialect import Body, add_caveat, asks_for, cannot_take
from evalfleet.errors import ContextOverflow
from evalfleet.models import Generation

OLLAMA = "fp_ollama"
TRIMMED = "Ollama cut the prompt to fit its context. Start it with a larger OLLAMA_CONTEXT_LENGTH."

_OLLAMA_IGNORES = ("top_k", "min_p", "repetition_penalty", "chat_template_kwargs", "continue_final_message")
_OLLAMAS_OWN = (
    "Ollama samples with its own top_k, min_p and repeat_penalty (by default 1.1, in greedy replies too). "
    "Only the Modelfile can change them."
)
_LLAMA_CPP = re.compile(r"b(\d{1,9})-\w+")
_FIRST_BUILD_WITH_EFFORT = 10434


def heed_quirks(sent: Body, generation: Generation) -> Generation:
    fingerprint = generation.served and generation.served.system_fingerprint
    if fingerprint == OLLAMA:
        _refuse_ignored("Ollama", sent, *_OLLAMA_IGNORES)
        # A word is at least one token.
        if 0 < generation.prompt_tokens < len(prompt_text(sent).split()):
            raise ContextOverflow(TRIMMED)
        add_caveat(generation, _OLLAMAS_OWN)
    elif fingerprint and (build := _LLAMA_CPP.fullmatch(fingerprint)):
        _refuse_ignored("llama.cpp", sent, "repetition_penalty")
        if int(build[1]) < _FIRST_BUILD_WITH_EFFORT:
            _refuse_ignored("Except as a --chat-template-arg, this llama.cpp", sent, "reasoning_effort")
        if sent.get("continue_final_message"):
            generation.text = generation.text.removeprefix(sent["messages"][-1]["content"])
    return generation


def prompt_text(sent: Body) -> str:
    return sent.get("prompt") or "\n".join(turn.get("content") or "" for turn in sent.get("messages", ()))


def _refuse_ignored(server: str, sent: Body, *names: str) -> None:
    for name in names:
        if asks_for(sent, name):
            raise cannot_take(f"{server} ignores `{name}`")
