"""Right and wrong calls, made from BFCL's accepted answers."""

import json
from functools import cache
from unittest import mock

from tasks.bfcl.checker import Call
from tasks.bfcl.task import CATEGORIES, samples_of


@cache
def questions(data_dir):
    """By id: the sample, its accepted calls, and each function's parameters."""
    with mock.patch.dict("os.environ", EVALFLEET_DATA_DIR=str(data_dir)):
        samples = [sample for category in CATEGORIES for sample in samples_of(category)]
    return {
        sample.id: (
            sample,
            json.loads(sample.reference),
            {function["name"]: function["parameters"] for function in sample.data["functions"]},
        )
        for sample in samples
    }


def right_calls(accepted, schemas, turn=0):
    """Each argument has the accepted value whose turn it is, and is left out if that is the empty one."""
    return [
        Call(name, _chosen(values, turn, schemas[name]["required"]))
        for each in accepted
        for name, values in each.items()
    ]


def _chosen(value, turn, required=()):
    if isinstance(value, list):
        return [_chosen(item, turn) for item in value]
    if not isinstance(value, dict):
        return value
    options = {key: [each for each in value[key] if each != "" or key not in required] for key in value}
    picked = {key: each[turn % len(each)] for key, each in options.items() if each}
    return {key: _chosen(each, turn) for key, each in picked.items() if each != ""}


def variations(calls):
    """The calls with one thing changed, for better or worse."""
    yield from (calls[::-1], calls[1:], [*calls, calls[0]], [calls[0]] * len(calls))
    (name, arguments), *others = calls
    yield [Call("other", arguments), *others]
    yield [Call(name, arguments | {"surplus": 1}), *others]
    for changed in _changes(arguments):
        if isinstance(changed, dict):
            yield [Call(name, changed), *others]


def _changes(value):
    yield from (None, "", "other", True, 1, 0.5, [], {}, [value], str(value))
    if isinstance(value, str):
        yield from (value.upper(), f" {value}.", f"{value}!")
    elif isinstance(value, int | float):
        yield from (float(value), int(value), value + 1)
    elif isinstance(value, list) and value:
        yield from (value[::-1], value[1:], *([changed, *value[1:]] for changed in _changes(value[0])))
    elif isinstance(value, dict):
        yield value | {"surplus": 1}
        for key in value:
            yield {other: value[other] for other in value if other != key}
            yield from (value | {key: changed} for changed in _changes(value[key]))
