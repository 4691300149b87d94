"""The service on a Ray cluster: what `evalfleet up` starts, and `evalfleet down` ends."""
