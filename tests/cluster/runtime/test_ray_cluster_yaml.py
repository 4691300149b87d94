"""ray_cluster.yaml against Ray's own schema and scheduler. Nothing here contacts a cloud."""

import json
import os
import subprocess
import sys
import tempfile
import tomllib
import uuid
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.utils import ResourceRequestUtil
from ray.core.generated.common_pb2 import LabelSelectorOperator

from deployments.models.placement import place
from deployments.nodes import ACCELERATOR_LABEL, possible_nodes
from evalfleet.errors import BadInput
from evalfleet.options import EngineOptions
from tests.support.ray_cluster import REPOSITORY, free_port


@pytest.fixture
def config():
    return yaml.safe_load((REPOSITORY / "ray_cluster.yaml").read_text())


@pytest.fixture
def place_on_a_lone_head(config, tmp_path, monkeypatch):
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(prepare_config(config)))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(
        ray, "nodes", lambda: [{"NodeID": "head", "Alive": True, "Resources": {}, "Labels": {}}]
    )
    return lambda **options: place(EngineOptions(**options).on_cluster("model"), possible_nodes())


def test_it_fits_rays_schema(config):
    jsonschema.validate(config, json.loads((files("ray.autoscaler") / "ray-schema.json").read_text()))
    validate_config(prepare_config(config))


def test_its_commands_are_bash_and_leave_none_of_rays_defaults_in(config):
    launched = prepare_config(config)
    commands = "\n".join(line for name in launched if name.endswith("_commands") for line in launched[name])
    subprocess.run(["bash", "-n"], input=commands, text=True, check=True)
    assert "ray stop" not in commands and "0.0.0.0" not in commands and "ray-wheels" not in commands
    assert "EVALFLEET_RESULTS_DIR=s3://" in commands


JOBS_RESULTS_DIR = """
import os, ray
ray.init("auto", log_to_driver=False)
print(ray.get(ray.remote(lambda: os.environ.get("EVALFLEET_RESULTS_DIR")).remote()))
"""


@pytest.mark.exhaustive
def test_its_head_starts_a_second_time_and_sends_results_to_the_bucket(config):
    """In shells that read no .bashrc, on a free port, and with no autoscaler."""
    mark = f"MARK_{uuid.uuid4().hex}"
    local = f"--port={free_port()} --include-dashboard=false --num-cpus=1 --object-store-memory=100000000"
    local += f" --min-worker-port=0 --max-worker-port=0 --ray-client-server-port={free_port()}"
    end, start = (
        line.replace("EVALFLEET_RAY_UP", mark).replace("--port=6379", local).partition("--autoscaling")[0]
        for line in config["head_start_ray_commands"]
    )
    with tempfile.TemporaryDirectory(prefix="ef-") as home:
        Path(home, "evalfleet-env").symlink_to(sys.prefix)
        env = os.environ | {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": str(REPOSITORY)}
        del env["EVALFLEET_RESULTS_DIR"]
        try:
            for line in [*config["setup_commands"][:2], end, start, end, start]:
                subprocess.run(["bash", "-c", line], env=env, check=True)
            seen = subprocess.check_output([sys.executable, "-c", JOBS_RESULTS_DIR], env=env, text=True)
        finally:
            subprocess.run(["bash", "-c", end], env=env, check=True)
    assert seen == "s3://EDIT/evalfleet\n"


def test_it_copies_all_that_an_install_needs(config):
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = [*packages, "pyproject.toml", "LICENSE", project["project"]["readme"]]
    assert config["file_mounts"] == {f"~/evalfleet-source/{name}": name for name in needed}


def test_a_run_may_ask_for_workers_that_do_not_exist_yet(place_on_a_lone_head):
    choice, placement = place_on_a_lone_head(replicas=16, accelerator=["A100"])
    assert (choice.engine, placement.gpus) == ("vllm", 1)
    assert place_on_a_lone_head(replicas=2, tensor_parallel_size=8)[1].gpus == 8


@pytest.mark.parametrize(
    "options", [{"replicas": 17}, {"accelerator": ["H100"]}, {"tensor_parallel_size": 16}]
)
def test_what_it_can_never_give_is_refused(place_on_a_lone_head, options):
    with pytest.raises(BadInput, match="can never give: 2 with 8 x A100"):
        place_on_a_lone_head(**options)


@pytest.mark.parametrize(("replicas", "workers"), [(4, 1), (9, 2)])
def test_rays_autoscaler_would_start_workers_for_the_replicas(
    config, place_on_a_lone_head, replicas, workers
):
    _, placement = place_on_a_lone_head(replicas=replicas, accelerator=["A100"])
    selector = [(ACCELERATOR_LABEL, LabelSelectorOperator.LABEL_OPERATOR_IN, list(placement.accelerators))]
    replica = ResourceRequestUtil.make({"GPU": placement.gpus}, label_selectors=[selector])
    request = SchedulingRequest(
        disable_launch_config_check=True,
        node_type_configs=AutoscalingConfig(config, skip_content_hash=True).get_node_type_configs(),
        resource_requests=ResourceRequestUtil.group_by_count([replica] * replicas),
    )

    launches = ResourceDemandScheduler().schedule(request).to_launch

    assert [(launch.instance_type, launch.count) for launch in launches] == [("a100", workers)]
