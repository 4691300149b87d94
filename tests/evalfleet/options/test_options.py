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
