import pytest

from tests.support.slurm_cluster import SlurmCluster, why_unavailable


@pytest.fixture(scope="session")
def slurm():
    if reason := why_unavailable():
        pytest.skip(reason)
    with SlurmCluster(nodes=("n1", "n2")) as cluster:
        yield cluster
