import re

import pytest

from deployments.ray_compat import nodes_are_coming
from tests.support.ray_cluster import REPOSITORY

PRIVATE = re.compile(
    r"\bray(\.\w+)*\._[a-z]|from ray[\w.]* import .*\b_[a-z]|internal_kv|__internal|\b_blocking"
)


def test_no_other_source_file_uses_a_private_name_of_rays_or_a_mock():
    packages = ("tasks", "cluster", "deployments", "judge", "evalfleet")
    sources = [path for package in packages for path in (REPOSITORY / package).rglob("*.py")]
    assert [path.name for path in sources if PRIVATE.search(path.read_text())] == ["ray_compat.py"]
    # lm-eval offers no hooks, so its adapter patches it. That package cannot import Ray.
    patching = {path.parent for path in sources if "import mock" in path.read_text()}
    assert patching <= {REPOSITORY / "tasks" / "lm_eval"}


@pytest.mark.parametrize("is_v2", [True, False])
def test_no_node_is_coming_to_a_cluster_that_cannot_grow(ray_session, monkeypatch, is_v2):
    monkeypatch.setattr("ray.autoscaler.v2.utils.is_autoscaler_v2", lambda: is_v2)
    assert not nodes_are_coming()
