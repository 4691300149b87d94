"""`python -m cluster.monitoring` prints where the monitoring files are installed."""

from cluster.monitoring import FILES

print(FILES)
