"""Why vLLM did not start. Its processes only log the cause, and the caller is told to "see above"."""

import json
import os
import re
import tempfile
from pathlib import Path
from typing import Self

_EXCEPTION = re.compile(r"^(?:\w+\.)*(\w*(?:Error|Exception): .*)", re.MULTILINE)


class StartupLog:
    """A logging config under which vLLM's processes also write their errors to a file of ours."""

    def __enter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(prefix="evalfleet-vllm-")
        self._errors = Path(self._folder.name, "errors.log")
        self._errors.touch()
        config = Path(self._folder.name, "logging.json")
        config.write_text(json.dumps(_logging_config(self._errors)))
        self.config_file = os.environ.get("VLLM_LOGGING_CONFIG_PATH") or str(config)
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def root_cause(self) -> str | None:
        """The exception of the first process that failed: the others fail because it did."""
        reports = self._errors.read_text(errors="replace").split("failed to start.")
        exceptions = _EXCEPTION.findall(reports[1]) if len(reports) > 1 else []
        return str(exceptions[-1]) if exceptions else None


def _logging_config(errors: Path) -> dict[str, object]:
    level = os.environ.get("VLLM_LOGGING_LEVEL", "INFO").upper()
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"line": {"format": "%(levelname)s %(asctime)s %(name)s: %(message)s"}},
        "handlers": {
            "console": {"class": "logging.StreamHandler", "formatter": "line"},
            "errors": {"class": "logging.FileHandler", "filename": str(errors), "level": "ERROR"},
        },
        "loggers": {"vllm": {"handlers": ["console", "errors"], "level": level, "propagate": False}},
    }
