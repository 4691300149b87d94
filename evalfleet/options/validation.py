"""From given values to options, with what is wrong said in the flags' names."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from evalfleet.errors import BadInput
from evalfleet.options.marks import Mark, marks

M = TypeVar("M", bound=BaseModel)


def flag_name(option: str) -> str:
    return "--" + option.replace("_", "-")


def validated(model: type[M], given: Mapping[str, Any]) -> M:
    """Never repeats a value, which may be a key given by mistake."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        causes: dict[str, list[str]] = {}
        for problem in error.errors():
            name = str(problem["loc"][0]) if problem["loc"] else ""
            label = (
                name and (name.upper() if Mark.POSITIONAL in marks(model, name) else flag_name(name)) + ": "
            )
            text = "there is no such option" if problem["type"] == "extra_forbidden" else problem["msg"]
            causes.setdefault(label, []).append(text.removeprefix("Value error, "))
        lines = (label + ", or: ".join(dict.fromkeys(texts)) for label, texts in causes.items())
        raise BadInput("\n".join(lines)) from None
