"""Finding a text file's encoding, and reading its lines within the limit."""

import codecs
import io
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from evalfleet.data.files.limits import MAX_ROW_CHARACTERS, too_long
from evalfleet.errors import BadInput

_CHUNK_BYTES = 1 << 20
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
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
    declared = _declared_encoding(file.read(4096))
    encoding = declared or "utf-8"
    offset = _first_fault(file, encoding, source)
    if offset is None:
        return encoding
    if not declared and not any(map(_is_not_windows_1252, _chunks(file))):
        return "cp1252"
    expected = encoding.upper().removesuffix("-SIG") if declared else "UTF-8 or Windows-1252"
    raise BadInput(
        f"{source}, line {_line_at(file, offset, encoding)}: not {expected} text. "
        "The file is damaged, mixes encodings or has another one: save it as UTF-8."
    )


def _is_not_windows_1252(chunk: bytes) -> bool:
    lines = [line for line in chunk.splitlines() if not line.isascii()]
    return any(
        _NOT_WINDOWS_1252.search(line) or "\ufffd" not in line.decode(errors="replace") for line in lines
    )


def _declared_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero byte beside each ASCII character.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(4 * min(even, odd), len(head) // 16):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, _CHUNK_BYTES), b"")


def _first_fault(file: BinaryIO, encoding: str, source: str) -> int | None:
    """The offset of the first byte that does not decode."""
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for chunk in _chunks(file):
            if "\0" * 4 in decoder.decode(chunk):
                raise BadInput(f"{source}: holds zero bytes, so it is damaged or is not a text file.")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return file.tell() - len(error.object) + error.start
    return None


def _line_at(file: BinaryIO, offset: int, encoding: str) -> int:
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    starts = range(0, offset, _CHUNK_BYTES)
    return 1 + sum(
        decoder.decode(chunk[: offset - start]).count("\n")
        for start, chunk in zip(starts, _chunks(file), strict=False)
    )
