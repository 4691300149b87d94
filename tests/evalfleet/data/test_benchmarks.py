import socket

import pytest

from evalfleet import BadInput
from evalfleet.data.benchmarks import has_local_split, load_split
from evalfleet.data.hub import noting_revisions
from tests.support.dataset_hub import point_at
from tests.support.saved_files import save

ROWS = [{"question": "What is 3 + 4?", "answer": "#### 7"}]


@pytest.fixture
def silent_hub(tmp_path, monkeypatch):
    """Takes connections and never answers, as a firewall that drops packets."""
    monkeypatch.setattr("evalfleet.data.hub.HUB_TIMEOUT_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        point_at(monkeypatch, tmp_path / "cache", f"http://127.0.0.1:{server.getsockname()[1]}")
        yield


@pytest.mark.parametrize(
    ("dataset", "split", "count"),
    [("gsm8k", "train", 7473), ("gsm8k", "test", 1319), ("math-500", "test", 500)],
)
def test_the_public_data(data_dir, monkeypatch, dataset, split, count):
    monkeypatch.setenv("EVALFLEET_DATA_DIR", str(data_dir))
    assert has_local_split(dataset, split)
    assert sum(1 for _ in load_split(dataset, split)) == count


def test_a_missing_local_file_names_fetch(tmp_path, monkeypatch):
    assert not has_local_split("math500", "test")
    monkeypatch.setenv("EVALFLEET_DATA_DIR", str(tmp_path))
    assert not has_local_split("math500", "test")
    with pytest.raises(BadInput, match=r"math500/test.jsonl does not exist. Run `evalfleet fetch math-500`"):
        load_split("math500", "test")


def test_an_unreachable_hub_gives_a_short_message(silent_hub):
    with pytest.raises(
        BadInput, match=r"^The hub cannot be reached, and openai/gsm8k is not cached.*fetch gsm8k"
    ):
        list(load_split("gsm8k", "test"))


def test_an_unreachable_hub_leaves_the_cache(silent_hub, tmp_path):
    import datasets

    folder = save(tmp_path / "gsm8k" / "test.jsonl", ROWS).parent
    (folder / "README.md").write_text(
        "---\nconfigs:\n- config_name: main\n  data_files:\n  - {split: test, path: test.jsonl}\n---\n"
    )
    datasets.load_dataset(str(folder), "main")
    (tmp_path / "cache" / "gsm8k").rename(tmp_path / "cache" / "openai___gsm8k")
    (copy,) = (tmp_path / "cache").glob("openai___gsm8k/main/*/*/")
    copy.rename(copy.with_name("c" * 40))
    with noting_revisions() as noted:
        assert [row.original for row in load_split("gsm8k", "test")] == ROWS
    assert noted == {"dataset openai/gsm8k": "c" * 40}


@pytest.mark.parametrize("function", [load_split, has_local_split])
def test_an_unknown_dataset_is_refused_with_the_known_ones(function):
    with pytest.raises(BadInput, match="gsm8k, math-500, math-hard"):
        function("mmlu", "test")
