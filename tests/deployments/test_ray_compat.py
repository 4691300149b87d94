import re

from tests.support.ray_cluster import REPOSITORY

PRIVATE = re.compile(
    r"\bray(\.\w+)*\._[a-z]|from ray[\w.]* import .*\b_[a-z]|internal_kv|__internal|\b_blocking|import mock"
)


def test_no_other_source_file_uses_a_private_name_of_rays_or_a_mock():
    packages = ("tasks", "cluster", "deployments", "judge", "evalfleet")
    sources = [path for package in packages for path in (REPOSITORY / package).rglob("*.py")]
    assert [path.name for path in sources if PRIVATE.search(path.read_text())] == ["ray_compat.py"]
