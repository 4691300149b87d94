"""The files that set up Prometheus and Grafana, and the builder of the dashboard among them."""

from pathlib import Path

FILES = Path(__file__).parent / "files"
DASHBOARD = FILES / "grafana" / "dashboards" / "evalfleet.json"
