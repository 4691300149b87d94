import pytest

from tests.support.tiny_models import SMOL, on_cluster

settings = pytest.importorskip("deployments.engines.vllm.settings", reason="needs the `cpu` extra")


def on_gpus(**options):
    return settings.engine_settings(on_cluster(SMOL, **options), on_cpu=False)


def test_a_large_model_gets_whole_cards_and_the_context_that_fits():
    chosen = on_gpus(tensor_parallel_size=2)
    assert (chosen["distributed_executor_backend"], chosen["max_model_len"]) == ("mp", -1)
    assert not {"enforce_eager", "kv_cache_memory_bytes", "gpu_memory_utilization"} & chosen.keys()
    assert on_gpus(gpus_per_replica=0.5)["gpu_memory_utilization"] == 0.45
    assert on_gpus(max_model_len=4096)["max_model_len"] == 4096


def test_on_a_cpu_the_cache_is_small_and_arguments_override():
    chosen = settings.engine_settings(on_cluster(SMOL, engine_arg=["enforce_eager=false"]), on_cpu=True)
    assert (chosen["enforce_eager"], chosen["dtype"]) == (False, "float32")
    assert chosen["kv_cache_memory_bytes"] <= 2 << 30


@pytest.mark.parametrize(("inherited", "expected"), [("1", "8"), ("3", None)])
def test_rays_single_thread_is_not_passed_on(monkeypatch, inherited, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", inherited)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    assert settings.environment(on_cluster(SMOL), on_cpu=False).get("OMP_NUM_THREADS") == expected


def test_deterministic_is_batch_invariant_on_gpus_and_unbatched_on_a_cpu():
    choice = on_cluster(SMOL, deterministic=True)
    assert settings.environment(choice, on_cpu=False)["VLLM_BATCH_INVARIANT"] == "1"
    assert "VLLM_BATCH_INVARIANT" not in settings.environment(on_cluster(SMOL), on_cpu=False)
    assert settings.engine_settings(choice, on_cpu=True)["max_num_seqs"] == 1
