"""Running an evaluation: finding or starting Ray, sharding, jobs, the `evalfleet` command."""
