import pytest

from judge.rules.boxes import last_box


@pytest.mark.parametrize(
    ("text", "content"),
    [
        (r"\boxed{1} then \boxed{\frac{1}{2}}.", r"\frac{1}{2}"),
        (r"\boxed{\left\{ 1 \right.}", r"\left\{ 1 \right."),
        (r"\fbox{ 7 }", "7"),
        (r"so $\boxed 9$.", "9"),
        (r"\boxed{3}, as asked: \boxed{}", "3"),
        (r"} \boxed{1 then \boxed{2}", "2"),
        (r"\boxed{1} then \boxed{2", None),
        ("no box", None),
    ],
)
def test_last_box(text, content):
    assert last_box(text) == content
