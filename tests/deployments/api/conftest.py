import pytest

from tests.support.scripted_jobs import ScriptedApi


@pytest.fixture
def api(tmp_path):
    return ScriptedApi(tmp_path)
