"""Our packages have common names, so a user's own file can hide one of them."""

import sys
from importlib.util import find_spec
from pathlib import Path

# A module that only our package of that name is likely to have.
_LANDMARKS = {
    "tasks": "gsm8k.py",
    "cluster": "local_ray.py",
    "deployments": "serve_apps.py",
    "judge": "graders.py",
}


def exit_if_shadowed() -> None:
    for package, landmark in _LANDMARKS.items():
        spec = find_spec(package)
        if spec is None or spec.origin is None:
            continue
        found = Path(spec.origin)
        if found.name != "__init__.py" or not (found.parent / landmark).exists():
            print(
                f"error: {found} hides evalfleet's own package '{package}'. "
                "Rename it, or run from another folder.",
                file=sys.stderr,
            )
            raise SystemExit(2)
