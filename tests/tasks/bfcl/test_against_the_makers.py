"""Our checker beside the makers' own. `pip install --no-deps bfcl-eval` is enough for it."""

import sys
from types import SimpleNamespace

import pytest

from tasks.bfcl.checker import first_mistake
from tests.support.bfcl_calls import questions, right_calls, variations

pytestmark = pytest.mark.exhaustive

# Accepted answers that the makers' checker fails: in another order, or with an argument that no schema has.
FAILED_BY_THE_MAKERS = {"parallel_178", "parallel_multiple_12", "parallel_multiple_26"}


@pytest.fixture
def makers_verdict(monkeypatch):
    # Their table of models imports every provider's client, and is asked only how dots are spelled.
    models = SimpleNamespace(MODEL_CONFIG_MAPPING={"model": SimpleNamespace(underscore_to_dot=False)})
    monkeypatch.setitem(sys.modules, "bfcl_eval.constants.model_config", models)
    theirs = pytest.importorskip("bfcl_eval.eval_checker.ast_eval.ast_checker")

    def verdict(sample, calls, accepted):
        made, category = [{name: arguments} for name, arguments in calls], sample.tags["category"]
        functions = sample.data["functions"]
        try:
            return theirs.ast_checker(functions, made, accepted, theirs.Language.PYTHON, category, "model")[
                "valid"
            ]
        except (AttributeError, TypeError):  # It crashes on some values of the wrong type.
            return False

    return verdict


def test_the_verdicts_are_the_makers(data_dir, makers_verdict):
    compared, differing = 0, {}
    for sample, accepted, schemas in questions(data_dir).values():
        for turn in range(3 if accepted else 0):
            right = right_calls(accepted, schemas, turn)
            for calls in (right, *variations(right)):
                compared += 1
                passes = first_mistake(calls, accepted, schemas) is None
                if passes != makers_verdict(sample, calls, accepted):
                    differing[sample.id] = passes, calls, accepted
    print(f"{compared:,} replies compared")
    assert compared > 100_000
    assert {id: case for id, case in differing.items() if id not in FAILED_BY_THE_MAKERS} == {}
    assert all(differing[id][0] for id in FAILED_BY_THE_MAKERS)
