import pytest

from tasks.bfcl.checker import Call, first_mistake
from tests.support.bfcl_calls import questions, right_calls

TYPES = {"city": "string", "nights": "integer", "budget": "float", "pets": "boolean", "guest": "dict"}
PROPERTIES = {name: {"type": kind} for name, kind in TYPES.items()}
SCHEMA = {
    "required": ["city"],
    "properties": PROPERTIES | {"floors": {"type": "array", "items": {"type": "integer"}}},
}
ACCEPTED = {
    "city": ["New York", "NYC"],
    "nights": [1],
    "budget": [200.0, ""],
    "floors": [[1, 2]],
    "guest": [{"name": ["Ann"], "title": ["", "Dr"]}],
}
RIGHT = {"city": "NYC", "nights": 1, "floors": [1, 2], "guest": {"name": "Ann"}}


def kind_of(calls, accepted=({"book": ACCEPTED},)):
    mistake = first_mistake(calls, accepted, {"book": SCHEMA})
    return mistake and mistake.kind


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({}, None),
        ({"city": "new-york."}, None),
        ({"budget": 200}, None),
        ({"guest": {"name": "ANN", "title": "Dr."}}, None),
        ({"city": ...}, "missing argument"),
        ({"nights": ...}, "missing argument"),
        ({"pets": False}, "extra argument"),
        ({"view": "sea"}, "extra argument"),
        ({"nights": "1"}, "type"),
        ({"nights": 1.0}, "type"),
        ({"nights": True}, "type"),
        ({"budget": None}, "type"),
        ({"budget": 10**400}, "type"),
        ({"floors": [True, 2]}, "type"),
        ({"city": "York"}, "value"),
        ({"floors": [2, 1]}, "value"),
        ({"guest": {}}, "value"),
        ({"guest": {"name": "Ann", "age": 3}}, "value"),
    ],
)
def test_each_argument_is_checked(change, kind):
    assert (
        kind_of([Call("book", {key: value for key, value in (RIGHT | change).items() if value != ...})])
        == kind
    )


def test_the_name_and_the_number_of_calls_are_checked():
    assert kind_of([Call("cancel", RIGHT)]) == "name"
    assert kind_of([]) == kind_of([Call("book", RIGHT)] * 2) == "number of calls"
    assert (kind_of([Call("book", RIGHT)], []), kind_of([], [])) == ("unwanted call", None)


def test_parallel_calls_pair_up_in_any_order_and_each_counts_once():
    accepted = [{"book": {"city": ["Oslo", "Rome"]}}, {"book": {"city": ["Oslo"]}}]
    oslo, rome = Call("book", {"city": "Oslo"}), Call("book", {"city": "Rome"})
    assert [kind_of(calls, accepted) for calls in ([oslo, rome], [rome, oslo], [rome, rome])] == [
        None,
        None,
        "value",
    ]


def test_every_accepted_answer_passes_and_fails_once_it_is_spoiled(data_dir):
    assert len(questions(data_dir)) == 1240
    for sample, accepted, schemas in questions(data_dir).values():
        for turn in range(8):
            calls = right_calls(accepted, schemas, turn)
            assert first_mistake(calls, accepted, schemas) is None, sample.id
            assert first_mistake(calls[::-1], accepted, schemas) is None, sample.id
        assert first_mistake([*calls, Call("other", {})], accepted, schemas), sample.id
        for name, arguments in calls[:1]:
            spoiled = [Call("other", arguments), Call(name, arguments | {"surplus": 1})]
            for key in schemas[name]["required"]:
                spoiled += [Call(name, {other: arguments[other] for other in arguments if other != key})]
                spoiled += [Call(name, arguments | {key: wrong}) for wrong in ("never right", -987654)]
            assert all(first_mistake([call, *calls[1:]], accepted, schemas) for call in spoiled), sample.id
