"""The options of `evalfleet slurm`. Those that `sbatch` has too keep its names."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from evalfleet.options import Count, Name, Settings

_DURATION = re.compile(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})")
# The job relies on these.
_RESERVED = ("chdir", "export", "no-requeue", "ntasks", "ntasks-per-node", "open-mode", "signal", "wrap")


def _check_one_line(value: str) -> str:
    if not value.isprintable():
        raise ValueError("expected one line of text")
    return value


Line = Annotated[Name, AfterValidator(_check_one_line)]


def seconds_in(duration: str) -> int | None:
    """Reads a time limit as Slurm does. None means no limit."""
    if duration.lower() in ("infinite", "unlimited"):
        return None
    if not (match := _DURATION.fullmatch(duration)):
        raise ValueError("expected minutes, HH:MM:SS or DAYS-HH:MM:SS")
    days, fields = match[1], [int(field) for field in match[2].split(":")]
    units = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(n * unit for n, unit in zip(fields, units, strict=False)) or None


class SlurmOptions(Settings):
    """Options"""

    account: Line | None = None
    """The account to charge."""
    partition: Line | None = None
    """The partition to queue in."""
    nodes: Count = 1
    """Nodes, each of which joins the job's Ray cluster."""
    gres: Line | None = None
    """GPUs on each node, such as gpu:nvidia_a100:2."""
    cpus_per_task: Count | None = None
    """CPUs on each node. Default: the site's own, which is often 1."""
    mem: Line | None = None
    """Memory on each node, such as 64G. Default: the site's own."""
    time: Line | None = None
    """The limit on each attempt, such as 4:00:00. Default: the partition's own."""
    job_name: Line = "evalfleet"
    """The job's name in the queue."""
    output: Line = "evalfleet-%j.log"
    """The log, which every attempt adds to. %j is the job's id."""
    sbatch: list[Line] = Field(default=[])
    """Any other long option of sbatch, without its dashes: qos=high, exclusive."""
    setup: list[str] = Field(default=[])
    """Lines of bash that run first, such as 'source ~/env/bin/activate'."""
    max_requeues: Annotated[int, Field(ge=0)] = 20
    """How often the job may go back into the queue at its time limit."""
    dry_run: bool = False
    """Print the batch script, and submit nothing."""

    @field_validator("time")
    @classmethod
    def _check_time(cls, duration: str) -> str:
        seconds_in(duration)
        return duration

    @field_validator("sbatch")
    @classmethod
    def _check_sbatch(cls, settings: list[str]) -> list[str]:
        settings = [setting.removeprefix("--") for setting in settings]
        for name in (setting.partition("=")[0] for setting in settings):
            if not re.fullmatch(r"[a-z][a-z-]+", name):
                raise ValueError("expected a long option of sbatch, such as qos=high or exclusive")
            if name.replace("-", "_") in cls.model_fields:
                raise ValueError(f"give --{name} directly")
            if name in _RESERVED:
                raise ValueError(f"{name} cannot be changed, since the job depends on it")
        return settings
