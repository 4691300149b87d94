"""One row of a file, whatever its format."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from evalfleet.data.files.lists import parse_list
from evalfleet.data.files.names import matching, no_such_column
from evalfleet.data.files.values import Unreadable, as_json, as_text, excerpt, is_blank
from evalfleet.errors import BadInput
from evalfleet.system.references import any_of

_IN_DOUBT = re.compile(r"(?:\A|####)\W{0,3}([1-9]\d{0,2})[.,](\d{3})(?: ?[^\d\s.,]{1,20})?\s*\Z")


class Ungradable(BadInput):
    """No reply to this row's question could be graded. That costs the row, and not the file."""


class Row(Mapping[str, Any]):
    """Values by column name, which matches whatever its case, spaces, hyphens and underscores."""

    __slots__ = ("_cells", "_has_decimal_commas", "where")

    def __init__(self, cells: dict[str, Any], where: str, *, has_decimal_commas: bool = False) -> None:
        self._cells = cells
        self._has_decimal_commas = has_decimal_commas
        self.where = where
        """The file and line, to start a message with."""

    def __getitem__(self, name: str) -> Any:
        header = name if name in self._cells else self._header(name)
        value = self._cells[header]
        if type(value) is Unreadable:
            raise BadInput(f"{self.where}: {header!r} {value.cause}")
        return value

    def __contains__(self, name: object) -> bool:
        return name in self._cells or (isinstance(name, str) and bool(matching(tuple(self._cells), name)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    def __repr__(self) -> str:
        return f"Row({self._cells!r}, {self.where!r})"

    @property
    def original(self) -> dict[str, Any]:
        """The row under the file's own headers, in JSON's types."""
        return {header: as_json(value) for header, value in self._cells.items()}

    def filled(self, name: str) -> bool:
        """Whether the column is there, and neither null nor empty."""
        return not is_blank(self.get(name))

    def text(self, name: str, allow_empty: bool = False) -> str:
        """The value as it was typed. Null is refused even with `allow_empty`: it stands for no value."""
        value = self._present(name)
        if type(value) is not str:
            if isinstance(value, list | dict):
                kind = "a list" if isinstance(value, list) else "an object"
                raise BadInput(f"{self.where}: {name!r} holds {kind}. Expected text or a number.")
            return as_text(value)
        if not allow_empty and (not value or value.isspace()):
            raise BadInput(f"{self.where}: {name!r} is empty. Fill it in, or remove the row.")
        return value

    def reference(self, name: str, as_typed: bool = False, *, is_list: bool = False) -> str:
        """The value as a reference for the graders. A list is one of accepted answers.

        A number that the file's decimal commas put in doubt is refused, unless it is compared `as_typed`.
        """
        value = self.items_of(name) if is_list and self.filled(name) else self.get(name)
        if name in self and (is_blank(value) or (isinstance(value, list) and all(map(is_blank, value)))):
            raise Ungradable(f"{self.where}: {name!r} is {'null' if value is None else 'empty'}. Fill it in.")
        if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
            texts = [as_text(item) for item in value if not is_blank(item)]
        elif is_list and value:
            raise BadInput(f"{self.where}: {name!r} holds a list. Expected text or a number in each item.")
        else:
            texts = [self.text(name)]
        if self._has_decimal_commas and not as_typed:
            for text in texts:
                self._refuse_if_in_doubt(text)
        return any_of(texts)

    def _refuse_if_in_doubt(self, text: str) -> None:
        if number := _IN_DOUBT.search(text):
            whole, rest = number.groups()
            raise BadInput(
                f"{self.where}: the file seems to use decimal commas, so {excerpt(text[number.start(1) :])} "
                f"could be {whole}{rest} or {whole}.{rest}0. Write it as one of those: the graders read "
                "a decimal point."
            )

    def items_of(self, name: str) -> list[Any]:
        """A list, also from a cell that holds one as JSON, as Python prints it, or with an item a line."""
        value = self._present(name)
        if isinstance(value, dict):
            raise BadInput(f"{self.where}: {name!r} holds an object. Expected a list.")
        if isinstance(value, str):
            return parse_list(value, f"{self.where}: {name!r}")
        return list(value) if isinstance(value, list) else [value]

    def _present(self, name: str) -> Any:
        try:
            value = self[name]
        except KeyError:
            raise no_such_column(self.where, [name], list(self)) from None
        if value is None:
            raise BadInput(f"{self.where}: {name!r} is null. Fill it in, or remove the row.")
        return value

    def _header(self, name: str) -> str:
        headers = matching(tuple(self._cells), name) if isinstance(name, str) else ()
        if not headers:
            raise KeyError(name)
        if len(headers) > 1:
            raise BadInput(f"{self.where}: {name!r} could be {headers[0]!r} or {headers[1]!r}. Rename one.")
        return headers[0]
