import pytest
from pydantic import ValidationError

from evalfleet import Options


def test_the_default_judge_has_a_price_so_that_a_budget_needs_no_other_flag():
    judge = Options().judge()
    assert judge.price is not None
    assert judge.name in Options.model_fields["judge_model"].description


def test_a_hosted_model_has_to_be_named():
    with pytest.raises(ValidationError, match="name it with --model-path"):
        Options(base_url="http://127.0.0.1:1/v1", rpm=60)


SERVING = {"replicas": 4, "tensor_parallel_size": 2, "max_model_len": 99, "engine_arg": ["quantization=fp8"]}


def shape(choice):
    return choice.replicas, choice.tensor_parallel_size, choice.max_model_len, choice.engine_args


def test_a_served_judge_does_not_inherit_what_was_chosen_for_the_model():
    assert shape(Options(judge_model_path="judge", **SERVING).judge()) == (1, 1, None, {})
    own = {"judge_replicas": 2, "judge_engine_arg": ["tensor_parallel_size=4", "enforce_eager=true"]}
    judge = Options(judge_model_path="judge", **SERVING, **own).judge()
    assert shape(judge) == (2, 4, None, {"enforce_eager": True})


@pytest.mark.parametrize("model", [{"base_url": "http://127.0.0.1:1/v1"}, {"model_path": "judge"}])
def test_the_engines_flags_are_the_judges_if_no_other_model_is_served(model):
    judge = Options(judge_model_path="judge", **SERVING, **model).judge()
    assert shape(judge) == (4, 2, 99, {"quantization": "fp8"})
