import json
import re
import sys
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from evalfleet import BadInput, Context, Generation, Sampling, load_run
from evalfleet.sandbox import SandboxError
from evalfleet.tools import solve_with_tools
from tests.support.model_server import ModelServer
from tests.support.ray_cluster import REPOSITORY


def call(name, arguments, id="1"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


class Scripted:
    """Replies with each list of calls in turn, and then with `Done.`"""

    def __init__(self, *turns):
        self.turns, self.requests = list(turns), []

    async def generate(self, request):
        self.requests.append(request)
        calls = self.turns.pop(0) if self.turns else []
        return Generation("" if calls else "Done.", prompt_tokens=10, completion_tokens=2, tool_calls=calls)

    async def solve(self, *functions, **settings):
        context = Context(models={"model": self}, grader=None, sampling=Sampling())
        return await solve_with_tools(context, "Go.", functions, **settings)


class Place(BaseModel):
    city: str


def weather(place: Place, unit: Annotated[Literal["C", "F"], Field(description="The scale.")] = "C") -> dict:
    """Today's weather."""
    if place.city == "Atlantis":
        raise ValueError("no such city")
    return {place.city: f"20 °{unit}"}


async def clock() -> str:
    return "noon"


async def test_calls_are_run_and_their_results_sent_back_until_the_model_answers():
    calls = [call("weather", '{"place": {"city": "Oslo"}}', "a"), call("clock", "", "b")]
    solution = await (model := Scripted(calls)).solve(weather, clock)
    assert solution.prompt == model.requests[1].prompt
    assert solution.prompt == [
        *model.requests[0].prompt,
        {"role": "assistant", "content": "", "tool_calls": calls},
        {"role": "tool", "content": '{"Oslo":"20 °C"}', "tool_call_id": "a"},
        {"role": "tool", "content": "noon", "tool_call_id": "b"},
    ]
    assert (solution.response, solution.prompt_tokens, solution.completion_tokens) == ("Done.", 20, 4)
    offered = model.requests[0].tools[0]["function"]
    assert (offered["name"], offered["description"]) == ("weather", "Today's weather.")
    assert offered["parameters"]["required"] == ["place"]
    assert offered["parameters"]["properties"]["unit"]["description"] == "The scale."


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("whether", "{}", "there is no tool 'whether'. The tools are: weather."),
        ("weather", '{"place": ', "arguments: Invalid JSON"),
        ("weather", "{}", "place: Missing required argument"),
        ("weather", '{"place": {"city": 7}}', "place.city: Input should be a valid string"),
        ("weather", '{"place": {"city": "Oslo"}, "day": 1}', "day: Unexpected keyword argument"),
        ("weather", '{"place": {"city": "Atlantis"}}', "no such city"),
    ],
)
async def test_the_model_is_told_of_its_mistake(name, arguments, told):
    solution = await Scripted([call(name, arguments)]).solve(weather)
    assert solution.prompt[-1]["content"].startswith(f"Error: {told}")


async def test_a_tool_that_breaks_fails_the_sample():
    async def python() -> str:
        raise SandboxError

    with pytest.raises(SandboxError):
        await Scripted([call("python", "{}")]).solve(python)


async def test_a_model_that_keeps_calling_is_stopped_with_no_answer():
    solution = await (model := Scripted(*[[call("clock", "{}")]] * 5)).solve(clock, max_turns=2)
    assert (len(model.requests), solution.response, solution.finish_reason) == (2, "", "max_turns")
    assert [message["role"] for message in solution.prompt] == ["user", "assistant", "tool", "assistant"]
    with pytest.raises(BadInput, match="a name of its own"):
        await model.solve(clock, clock)


def test_the_example_in_the_docs_solves_gsm8k_in_the_sandbox(evalfleet, data_dir, tmp_path, monkeypatch):
    example = re.search(r"```python\n(.*?)```", (REPOSITORY / "docs" / "tools.md").read_text(), re.S)[1]
    assert example.count("\n") <= 30
    (tmp_path / "gsm8k_python.py").write_text(example)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("EVALFLEET_DATA_DIR", str(data_dir))

    def answer(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return f"Answer: {last['content']}"
        code = "print((16 - 3 - 4) * 2)" if "ducks" in last["content"] else "print(robes)"
        return {"content": None, "tool_calls": [call("python", json.dumps({"code": code}))]}

    with ModelServer(answer) as server:
        flags = ["--base-url", server.url, "--num-questions", 2, "--output-dir", "run"]
        evalfleet("run", "gsm8k_python:GSM8KWithPython", *flags)
    del sys.modules["gsm8k_python"]
    ducks, robes = load_run("run")[1].sort_by("sample_id").to_pylist()
    assert (ducks["correct"], robes["correct"]) == (True, False)
    assert json.loads(ducks["prompt"])[-1] == {"role": "tool", "content": "18\n", "tool_call_id": "1"}
    assert "NameError" in robes["response"]
