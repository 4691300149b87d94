"""`--json`, for the commands that read results."""

import warnings

from evalfleet.options import Settings

# The flag's name is also that of a deprecated method of pydantic's.
warnings.filterwarnings("ignore", 'Field name "json"')


class JsonOption(Settings):
    """Output"""

    json: bool = False  # type: ignore[assignment]
    """Print JSON, and nothing else."""
