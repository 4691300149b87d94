"""Models served on the cluster: replicas, their GPUs, and sharing them between runs."""
