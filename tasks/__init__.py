"""What is evaluated: one module per benchmark, runnable with `python -m`."""

from evalfleet.system.shadowing import exit_if_shadowed

exit_if_shadowed()
