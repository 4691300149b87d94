"""`up`, `status` and `down` on a cluster that they did not start."""

import sys

from tests.support.commands import run
from tests.support.model_server import ModelServer, add_up, write_sums
from tests.support.ray_cluster import free_port
from tests.support.service import UpService


def test_the_service_comes_and_goes_and_leaves_the_cluster(tmp_path, ray_cluster):
    # Each of these characters would mean something to a shell.
    data = write_sums(tmp_path / "it's $(touch x) `a`; b.jsonl", 8)
    with ModelServer(add_up) as server:
        allowed = ("--allow-path", tmp_path, "--allow-base-url", server.url)
        with UpService(*allowed, env=ray_cluster.env) as service:
            assert service.url in service.printed and ray_cluster.dashboard_url in service.printed
            assert str(service.discovery_file) in service.printed
            run_id = service.submit("gsm8k", local_data_path=data, num_shots=0, base_url=server.url)
            assert service.wait_for(run_id)["summary"]["metrics"]["accuracy"]["value"] == 0.75
            assert b"Accuracy: 0.750" in service.curl(f"/v1/runs/{run_id}/logs").content
            refusal = service.evalfleet("up", *service.flags, "--port", free_port(), expect=2).stderr
            assert f"already up at {service.url}, with other settings: port" in refusal

    assert service.curl("/healthz").status == 0
    assert ray_cluster.head.process.poll() is None
    jobs = run([sys.executable, "-m", "ray.scripts.scripts", "job", "list"], env=ray_cluster.env).stdout
    assert f"evalfleet-{run_id}-1" in jobs
