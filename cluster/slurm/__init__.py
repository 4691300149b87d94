"""Running a command in a Slurm job, on a Ray cluster of that job's own."""
