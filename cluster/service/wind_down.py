"""Has the service stop its jobs in good order. `evalfleet down` runs this before it ends the head."""

from cluster.runtime.connect import ray_cluster

if __name__ == "__main__":
    with ray_cluster():
        from cluster.service import deployment

        deployment.wind_down()
