import shutil

import pytest

from tests.support.tiny_models import one_torch_thread, save_tiny_model


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    pytest.importorskip("torch", reason="needs the `cpu` extra")
    with one_torch_thread(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("deployments.engines.loading.cpu_threads", lambda choice: 1)
        yield


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def tiny_copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy")
