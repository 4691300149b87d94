"""Finding a text file's encoding, and reading its lines within the limit."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from evalfleet.data.files.limits import MAX_ROW_CHARACTERS, too_long
from evalfleet.errors import BadInput

_CHUNK_BYTES = 1 << 20
# Nearly any bytes decode as Windows-1252, so these tell when the text is something else.
_NOT_WINDOWS_1252 = re.compile(
    rb"""[\x81\x8d\x8f\x90\x9d]                             # unassigned
    | [\xc2\xc3][\x80-\xbf] | \xe2[\x80-\xbf]{2}            # UTF-8 in the same file
    | [\xc0-\xff]{4} | ([\x80-\xff])(?!\1)[\x80-\xff]{5}       # Cyrillic, Greek, Chinese, Japanese
    | [a-z]{2}[\x8a\x8c\x8e\x9f\xc0-\xd6\xd8-\xde]          # Mac Roman: a capital inside a word
    | [a-z][\x82-\x84\x86-\x89][a-z]                        # DOS: punctuation inside a word
    """,
    re.VERBOSE,
)


class TextFile:
    """Can be read from its start again and again. Every kind of line ending is read as a line feed."""

    def __init__(self, file: BinaryIO, source: str) -> None:
        self.source = source
        self._text = io.TextIOWrapper(file, _find_encoding(file, source))

    def read(self, characters: int) -> str:
        self._text.seek(0)
        return self._text.read(characters)

    def lines(self) -> Iterator[str]:
        self._text.seek(0)
        for number, line in enumerate(iter(partial(self._text.readline, MAX_ROW_CHARACTERS + 2), ""), 1):
            if len(line) > MAX_ROW_CHARACTERS + 1:
                raise too_long(f"{self.source}, line {number}")
            yield line


def _find_encoding(file: BinaryIO, source: str) -> str:
    """Checks the whole file first: a row that was handed out cannot be taken back."""
    file.seek(0)
    head = file.read(4096)
    encoding = json.detect_encoding(head)
    if (
        encoding == "utf-8" and head.count(0) > len(head) // 16
    ):  # Unmarked UTF-16 that opens in another script.
        encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    line = 1
    try:
        for text in codecs.iterdecode(_chunks(file), encoding):
            if "\0" * 4 in text:
                raise BadInput(f"{source}: holds zero bytes, so it is damaged or is not a text file.")
            line += text.count("\n")
    except UnicodeDecodeError as error:
        if encoding == "utf-8" and not any(map(_is_not_windows_1252, _chunks(file))):
            return "cp1252"
        line += error.object.count(b"\n", 0, error.start)
        expected = "UTF-8 or Windows-1252" if encoding == "utf-8" else encoding.upper().removesuffix("-SIG")
        raise BadInput(
            f"{source}, line {line}: not {expected} text. "
            "The file is damaged, mixes encodings or has another one: save it as UTF-8."
        ) from None
    return encoding


def _is_not_windows_1252(chunk: bytes) -> bool:
    lines = (line for line in chunk.splitlines() if not line.isascii())
    return any(
        _NOT_WINDOWS_1252.search(line) or "\ufffd" not in line.decode(errors="replace") for line in lines
    )


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, _CHUNK_BYTES), b"")
