"""Format 1 stored no metrics or views: its readers knew a conversation run by its columns."""

import json
from importlib.resources import files
from typing import Any


def declarations(fields: dict[str, Any]) -> dict[str, Any]:
    """What a run.json of format 1 lacks."""
    held_conversations = fields["task"] == "collab" or {"methods", "n_sessions", "n_profiles"} <= set(
        fields["options"]
    )
    if "views" in fields or not held_conversations:
        return {}
    return dict(json.loads((files(__package__) / "format_1_collab.json").read_text(encoding="utf-8")))
