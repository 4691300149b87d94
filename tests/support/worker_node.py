"""`ray start --address`, for a second node on loopback.

Ray's loopback mode makes that command refuse, so the command alone is told that the mode is off.
"""

from types import SimpleNamespace

from ray.scripts import scripts

if __name__ == "__main__":
    scripts.ray_constants = SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
    scripts.main()
