import gc

import pytest


@pytest.fixture(scope="module", autouse=True)
def no_garbage_from_other_tests():
    """Deeply nested input reaches the recursion limit, where a collection would break their finalizers."""
    gc.collect()
