"""The engine for machines without vLLM. One thread runs the model, and requests join and leave as it goes."""

import asyncio
import logging
import os
import threading
from collections import Counter, OrderedDict
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from transformers.utils.logging import disable_progress_bar

from deployments.engines import EngineLoad, loading
from deployments.engines.codec import Codec
from deployments.engines.hf.batch import Batch, take_over_attention
from deployments.engines.hf.one_by_one import OneByOne
from deployments.engines.hf.sequence import Sequence
from evalfleet.calls.serving import OnCluster
from evalfleet.data.weights import context_length
from evalfleet.errors import BadInput, TransientError, describe
from evalfleet.models import Generation, Request

logger = logging.getLogger(__name__)

_ENGINE_ARGS = ("kv_cache_memory_bytes", "max_num_seqs")
_MAX_ROWS = 64


class TransformersEngine:
    def __init__(self, codec: Codec, runner: Batch | OneByOne, threads: int) -> None:
        self._codec = codec
        self._runner = runner
        self._changed = threading.Condition()
        # Guarded by `_changed`.
        self._waiting: OrderedDict[Sequence, None] = OrderedDict()
        self._running: list[Sequence] = []
        self._ended_tokens: Counter[str] = Counter()
        self._death: str | None = None
        self._thread = threading.Thread(target=self._work, args=(threads,), name="engine", daemon=True)
        self._thread.start()

    async def generate(self, request: Request) -> Generation:
        sequence = Sequence(self._codec, self._codec.encode(request))
        with self._changed:
            self._raise_if_dead()
            self._waiting[sequence] = None
            self._changed.notify()
        try:
            return await asyncio.wrap_future(sequence.outcome)
        finally:
            sequence.outcome.cancel()
            with self._changed:
                self._waiting.pop(sequence, None)

    async def check_health(self) -> None:
        self._raise_if_dead()

    def load(self) -> EngineLoad:
        with self._changed:
            return EngineLoad(
                running=sum(not sequence.outcome.done() for sequence in self._running),
                waiting=len(self._waiting),
                kv_cache_usage=self._runner.usage(),
                **(self._ended_tokens + _count_tokens(self._running)),
            )

    def close(self) -> None:
        self._die("it was closed")
        self._thread.join()

    def _raise_if_dead(self) -> None:
        if self._death:
            raise TransientError(self._death)

    def _die(self, cause: str) -> None:
        with self._changed:
            self._death = self._death or f"The transformers engine has stopped: {cause}"
            for sequence in [*self._running, *self._waiting]:
                sequence.fail(TransientError(self._death))
            self._waiting.clear()
            self._changed.notify()

    def _work(self, threads: int) -> None:
        torch.set_num_threads(threads)
        try:
            with torch.inference_mode():
                while self._wait_for_work():
                    # No more than were waiting, so that a stream of newcomers cannot starve the running.
                    for _ in range(len(self._waiting)):
                        if (sequence := self._admit()) is None:
                            break
                        self._runner.add(sequence)
                    self._runner.step()
        except Exception as error:
            logger.exception("The transformers engine has stopped")
            self._die(describe(error))

    def _wait_for_work(self) -> bool:
        with self._changed:
            ended = {sequence for sequence in self._running if sequence.outcome.done()}
            self._ended_tokens += _count_tokens(list(ended))
            self._running = [sequence for sequence in self._running if sequence not in ended]
            # What was cancelled since the last step needs one more to give up its memory.
            self._changed.wait_for(lambda: self._death or self._waiting or self._running or ended)
            return not self._death

    def _admit(self) -> Sequence | None:
        with self._changed:
            sequence = next(iter(self._waiting), None)
            if sequence is None or not self._runner.has_room(sequence):
                return None
            del self._waiting[sequence]
            self._running.append(sequence)
            return sequence


def _count_tokens(sequences: list[Sequence]) -> Counter[str]:
    return Counter(
        prompt_tokens=sum(len(sequence.prompt.tokens) for sequence in sequences),
        cached_prompt_tokens=sum(sequence.cached_tokens for sequence in sequences),
        completion_tokens=sum(len(sequence.reply) for sequence in sequences),
    )


async def start(choice: OnCluster) -> TransformersEngine:
    _check_choice(choice)
    try:
        codec, runner = await asyncio.to_thread(_load, choice)
    except (BadInput, TransientError):
        raise
    except Exception as error:
        raise loading.explain_failure(choice, describe(error)) from error
    return TransformersEngine(codec, runner, loading.cpu_threads(choice))


def _check_choice(choice: OnCluster) -> None:
    if choice.tensor_parallel_size > 1:
        raise BadInput("--tensor-parallel-size needs --engine vllm.")
    loading.check_engine_args(choice, _ENGINE_ARGS)
    for name, value in choice.engine_args.items():
        if not isinstance(value, int) or value < 1:
            raise BadInput(f"--engine-arg {name} has to be a positive whole number, not {value!r}.")


def _load(choice: OnCluster) -> tuple[Codec, Batch | OneByOne]:
    tokenizer = loading.load_tokenizer(choice)
    model = _load_model(choice)
    context = context_length(model.config.to_dict())
    if context and (choice.max_model_len or 0) > context:
        raise BadInput(f"{choice.name} has a context of {context} tokens. Lower --max-model-len to that.")
    codec = Codec(tokenizer, choice.max_model_len or context, model.generation_config.eos_token_id)
    with torch.inference_mode():
        token_bytes = take_over_attention(model)
    if token_bytes is None:
        logger.warning(
            "%s does not use plain full attention, so it answers one request at a time", choice.name
        )
        return codec, OneByOne(model)
    cache_bytes = choice.engine_args.get("kv_cache_memory_bytes") or _cache_bytes(choice, model)
    return codec, Batch(model, token_bytes, cache_bytes, choice.engine_args.get("max_num_seqs", _MAX_ROWS))


def _load_model(choice: OnCluster) -> Any:
    # Otherwise transformers asks a hosted service to convert a model that has no safetensors.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    disable_progress_bar()
    # Ray hides the GPUs that are not this replica's.
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, report = AutoModelForCausalLM.from_pretrained(
        choice.name,
        revision=choice.revision,
        dtype="float32" if (choice.dtype, device) == ("auto", "cpu") else choice.dtype,
        trust_remote_code=choice.trust_remote_code,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):
        raise BadInput(
            f"{choice.name} lacks {len(missing)} of its weights, such as {missing[0]}, left at random. "
            "Save the whole model again, with its language-model head."
        )
    return model.to(device).eval()


def _cache_bytes(choice: OnCluster, model: Any) -> int:
    if model.device.type == "cpu":
        return loading.cpu_cache_bytes(choice)
    free, total = torch.cuda.mem_get_info()
    spare = min(free, total * loading.memory_share(choice) - torch.cuda.memory_allocated())
    # The other half is for activations.
    return max(1, int(spare / 2))
