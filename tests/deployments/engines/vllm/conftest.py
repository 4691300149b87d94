import os

import pytest


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """vLLM sets variables such as LD_PRELOAD, which later tests' processes must not inherit."""
    before = dict(os.environ)
    # Threads that wait for each other crawl on a loaded machine.
    monkeypatch.setattr("deployments.engines.loading.cpu_threads", lambda choice: 1)
    yield
    os.environ.clear()
    os.environ.update(before)
