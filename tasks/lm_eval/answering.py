"""A sample's calls, made to our model."""

import asyncio
import json
from dataclasses import replace
from typing import Any

from evalfleet import Context, Generation, Likelihood, Prompt, Request, Sample, Solution
from evalfleet.models import derive_seed, template_args
from evalfleet.options.sampling import with_flags
from tasks.lm_eval.options import LmEvalOptions
from tasks.lm_eval.samples import Call, sampling_for

COLUMNS = {"loglikelihoods": list[float], "doc": str, "requests": str, "replies": str}
"""The last three hold JSON, from which lm-eval's own files can be written."""


def prompt_of(sample: Sample) -> Prompt:
    context = sample.data["calls"][0]["context"]
    return sample.input if context is None else context


async def answer(sample: Sample, context: Context, options: LmEvalOptions, shots: str | None) -> Solution:
    calls: list[Call] = sample.data["calls"]
    answers = await asyncio.gather(
        *(
            _generate(call, context, options) if "gen_kwargs" in call else _weigh(call, context, shots)
            for call in calls
        )
    )
    replies: list[list[Any]] = []
    for call, given in zip(calls, answers, strict=True):
        if "gen_kwargs" in call:
            replies.append([each.text for each in given])
        else:
            whole = call["context"] is None
            replies += ([each.logprob if whole else (each.logprob, each.is_greedy)] for each in given)
    generations = [each for given in answers for each in given if isinstance(each, Generation)]
    likelihoods = [each for given in answers for each in given if isinstance(each, Likelihood)]
    # Mutual information asks for each choice once more, without the question.
    logprobs = [each.logprob for each in likelihoods][: len(sample.choices) or None]
    prompt = prompt_of(sample)
    # The prompt has a column of its own.
    brief = [
        {key: value for key, value in call.items() if (key, value) != ("context", prompt)} for call in calls
    ]
    solution = Solution(
        prompt=prompt,
        response=sample.choices[logprobs.index(max(logprobs))] if sample.choices and logprobs else "",
        prompt_tokens=sum(each.asked_tokens for each in likelihoods)
        + sum(each.prompt_tokens for each in generations),
        completion_tokens=sum(each.completion_tokens for each in generations),
        columns={
            "loglikelihoods": logprobs or None,
            "doc": to_json(sample.data["doc"]),
            "requests": to_json({"calls": brief, "documents": sample.data["documents"]}),
            "replies": to_json(replies),
        },
    )
    for first in generations[:1]:
        solution.response, solution.thinking = first.text, first.thinking
        solution.finish_reason, solution.stop_string = first.finish_reason, first.stop_string
    return solution


async def _weigh(call: Call, context: Context, shots: str | None) -> list[Any]:
    return await context.model.loglikelihood(
        call["context"],
        call["continuations"],
        shots=shots,
        trim=True,
        template_args=template_args(context.sampling),
    )


async def _generate(call: Call, context: Context, options: LmEvalOptions) -> list[Any]:
    prompt, seed = call["context"] or "", context.sampling.seed
    # lm-eval has put the system prompt in already.
    sampling = replace(with_flags(sampling_for(call["gen_kwargs"], options), options), system_prompt=None)
    continues = isinstance(prompt, list) and prompt[-1]["role"] == "assistant"
    requests = (
        Request(prompt, replace(sampling, seed=derive_seed(seed, draw)), continues=continues, trim=True)
        for draw in range(call["repeats"])
    )
    return await asyncio.gather(*map(context.model.generate, requests))


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_plain)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, set) else str(value)
