import json
import re
import sys

import pytest

from evalfleet.errors import BadInput, ContextOverflow
from evalfleet.store.records import generated, solution_of
from evalfleet.store.schema import schema_with, to_table
from tasks.collab import embeddings, methods
from tasks.collab.embeddings import Encoder
from tests.support.conversations import Player, Stage, in_order, text_of, user_turn
from tests.support.ray_cluster import REPOSITORY

REMEMBERING = ["contextual", "reflection", "all_memory", "rag"]


@pytest.fixture
def no_hub(monkeypatch):
    """The encoder is loaded only once there are more preferences than are retrieved."""
    monkeypatch.setattr(methods, "find_encoder", lambda name: (Encoder(name), name))


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source):
        sys.modules.pop("my_methods", None)
        (tmp_path / "my_methods.py").write_text(source)

    yield write
    sys.modules.pop("my_methods", None)


def documented_example():
    return re.search(r"```python\n(.*?)```", (REPOSITORY / "docs/conversations.md").read_text(), re.DOTALL)[1]


def memory_of(solution):
    return json.loads(solution.columns["memory"])


@pytest.mark.parametrize("method", ["vanilla", *REMEMBERING])
async def test_memory_reaches_the_next_sessions_prompt(tmp_path, no_hub, method):
    stage = Stage(tmp_path, methods=[method])
    first = await stage.solve(0)
    stage.agent.requests.clear()

    second = await stage.solve(1, first)

    remembers = method != "vanilla"
    assert ("style-0" in stage.agent.requests[0].prompt[0]["content"]) is remembers
    assert (first.columns["enforcements"], second.columns["enforcements"]) == (1, 0 if remembers else 1)
    assert stage.task.needs_previous(stage.samples[1]) is remembers


async def test_no_memory_crosses_profiles_or_methods(tmp_path, no_hub):
    everything = await Stage(tmp_path, methods=["vanilla", *REMEMBERING], n_sessions=3).solve_all()

    for name, solution in everything.items():
        profile = name.split("/")[2]
        assert set(re.findall(r"style-\d", json.dumps(solution.columns))) == {f"style-{profile}"}
    # The scripted agent signs each reply with a hash of its prompt, so any extra text would show.
    for method in ["vanilla", *REMEMBERING]:
        alone = await Stage(tmp_path, methods=[method], n_sessions=3).solve_all()
        assert alone == {name: everything[name] for name in alone}


@pytest.mark.parametrize("method", REMEMBERING)
async def test_a_stored_session_continues_as_a_live_one(tmp_path, no_hub, method):
    stage = Stage(tmp_path, methods=[method], max_turns=2)
    stage.agent = Player(lambda messages: f"é \ud83d {len(text_of(messages))}")
    live = await stage.solve(0)
    (row,) = to_table([generated(stage.samples[0], 0, live, 1)], schema_with(stage.task.columns)).to_pylist()

    stored = solution_of(row, stage.task, stage.samples[0])
    assert await stage.solve(1, stored) == await stage.solve(1, live)


async def test_contextual_gives_up_earlier_conversations_before_this_one(tmp_path):
    stage = Stage(tmp_path, methods=["contextual"], n_profiles=1, n_sessions=4, max_turns=2)
    stage.user = in_order(*(user_turn(f"message-{number} " + "x" * 5000) for number in range(8)))
    stage.agent.context_characters = 19_000

    *_, last = (await stage.solve_all()).values()

    assert re.findall(r"message-(\d)", text_of(stage.agent.requests[-1].prompt)) == ["5", "6", "7"]
    assert re.findall(r"message-(\d)", last.columns["memory"]) == ["5", "6", "7"]
    assert last.columns["dropped_turns"] == 2


async def test_contextual_memory_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(methods, "CONTEXTUAL_CHARACTERS", 400)

    solutions = await Stage(tmp_path, methods=["contextual"], n_profiles=1, n_sessions=5).solve_all()

    *_, last = solutions.values()
    kept = memory_of(last)["conversations"]
    assert kept == [solution.columns["messages"][1:] for solution in solutions.values()][-len(kept) :]
    assert 200 < sum(len(message["content"]) for messages in kept for message in messages) <= 400


async def test_reflection_rewrites_its_notes_and_keeps_them_when_it_writes_nothing(tmp_path):
    stage = Stage(tmp_path, methods=["reflection"], n_profiles=1, n_sessions=3, max_turns=1)
    stage.agent = in_order("Hm.", "FIRST", "Hm.", "SECOND", "Hm.", " ")

    solutions = await stage.solve_all()

    assert [memory_of(solution)["notes"] for solution in solutions.values()] == ["FIRST", "SECOND", "SECOND"]
    assert "FIRST" in text_of(stage.agent.requests[3].prompt)


async def test_a_transcript_too_long_to_reflect_on_loses_its_oldest_turns(tmp_path):
    stage = Stage(tmp_path, methods=["reflection"])
    stage.user = in_order(*(user_turn(f"message-{n} " + "x" * 5000, end=n == 3) for n in (1, 2, 3)))
    stage.agent.context_characters = 14_000

    solution = await stage.solve()

    assert re.findall(r"message-(\d)", text_of(stage.agent.requests[-1].prompt)) == ["2", "3"]
    assert solution.columns["dropped_turns"] == 1


async def test_all_memory_keeps_each_preference_once(tmp_path):
    stage = Stage(tmp_path, methods=["all_memory"], n_profiles=1, n_sessions=3, max_turns=1)
    lists = ["Here they are:\n- Be brief.\n\n* **No** emoji", "NONE.", "1. be brief\n2) Round to 2.5 digits"]
    stage.agent = in_order(*(reply for text in lists for reply in ("Hm.", text)))

    *_, last = (await stage.solve_all()).values()

    assert memory_of(last) == {"preferences": ["Be brief.", "**No** emoji", "Round to 2.5 digits"]}


@pytest.mark.slow
async def test_rag_recalls_the_preferences_closest_to_the_message(tmp_path):
    pytest.importorskip("transformers")
    stage = Stage(tmp_path, methods=["rag"], max_turns=2)
    topics = ["recipes", "travel", "poems", "gardening", "music", "football", "geometry", "Python code"]
    stage.user = in_order(
        user_turn(end=True), user_turn("What is the area of this triangle?"), user_turn("My script crashes.")
    )
    stage.agent = in_order("\n".join(f"Be brief about {topic}" for topic in topics), "Hm.", "Hm.", "NONE")

    await stage.solve(1, await stage.solve(0))

    first, second = (re.findall(r"brief about (.*)", text_of(r.prompt)) for r in stage.agent.requests[1:3])
    assert (first[0], second[0], len(first), len(second)) == ("geometry", "Python code", 5, 5)


def test_rag_names_the_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(embeddings, "find_spec", lambda name: None)

    with pytest.raises(BadInput, match="cpu or vllm extra"):
        Stage(tmp_path, methods=["rag"])


def test_rag_names_an_encoder_that_is_not_there(tmp_path):
    pytest.importorskip("transformers")

    with pytest.raises(BadInput, match="--embedding-model"):
        Stage(tmp_path, methods=["rag"], embedding_model=str(tmp_path / "missing"))


async def test_the_documented_method_learns_from_rewards_as_they_come(tmp_path, own_module):
    own_module(documented_example())
    stage = Stage(tmp_path, methods=["my_methods:Complaints"], reward_mode="llm")

    first = await stage.solve(0)

    assert [reward["reward"] for reward in first.columns["rewards"]] == [-1.0, 0.1, 0.8]
    assert ["style-0" in request.prompt[0]["content"] for request in stage.agent.requests[:3]] == [
        False,
        True,
        True,
    ]
    assert (await stage.score(first)).columns == {} and len(stage.judge.requests) == 3
    assert (await stage.solve(1, first)).columns["enforcements"] == 0


def test_a_methods_code_and_the_rewards_that_it_uses_change_generations(tmp_path, own_module):
    def materials(method="my_methods:Complaints", **options):
        return Stage(tmp_path, methods=[method], reward_mode="llm", **options).task.solving_materials()

    own_module(documented_example())
    before = materials()

    assert materials() == before != materials(judge_model="another")
    assert materials("vanilla") == materials("vanilla", judge_model="another")
    own_module(documented_example() + "\nLIMIT = 3\n")
    assert materials() != before


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Mine: pass", "not a subclass of evalfleet.Memory"),
        ("class Mine(Memory):\n def recall(self, messages): pass", "define recall with `async def`"),
        ("class Mine(Memory):\n def __init__(self): pass", r"\(self, state, ask\)"),
    ],
)
def test_a_malformed_method_is_refused_at_once(tmp_path, own_module, source, message):
    own_module(f"from evalfleet import Memory\n{source}")

    with pytest.raises(BadInput, match=message):
        Stage(tmp_path, methods=["my_methods:Mine"])


async def test_a_method_cannot_change_the_conversation(tmp_path, own_module):
    own_module(
        "from evalfleet import Memory\nclass Mine(Memory):\n async def recall(self, messages):\n"
        "  messages.pop()['content'] = ''\n async def learn(self, messages):\n  messages.clear()"
    )

    mine, vanilla = [await Stage(tmp_path, methods=[name]).solve() for name in ("my_methods:Mine", "vanilla")]

    assert mine == vanilla


async def test_a_method_that_makes_no_real_room_cannot_hang_a_session(tmp_path, own_module):
    own_module("from evalfleet import Memory\nclass Mine(Memory):\n def make_room(self): return 1")
    stage = Stage(tmp_path, methods=["my_methods:Mine"])
    stage.agent.context_characters = 10

    with pytest.raises(ContextOverflow):
        await stage.solve()


async def test_state_that_is_not_json_names_the_method(tmp_path, own_module):
    own_module(
        "from evalfleet import Memory\nclass Mine(Memory):\n async def learn(self, _): self.state['a'] = {1}"
    )

    with pytest.raises(TypeError, match=r"Mine\.state can hold only JSON"):
        await Stage(tmp_path, methods=["my_methods:Mine"]).solve()
