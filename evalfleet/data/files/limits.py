"""Limits far above real use, so that a wrong or hostile file is refused before it fills the memory."""

from evalfleet.errors import BadInput

MAX_ROW_CHARACTERS = 16_000_000
MAX_NESTING = 64
MAX_COLUMNS = 16_384
MAX_WHOLE_BYTES = 256_000_000
"""For what cannot be streamed: a JSON document, and a workbook once unpacked."""
HEADER_WITHIN_ROWS = 50


def too_long(where: str) -> BadInput:
    return BadInput(f"{where}: longer than the limit of {MAX_ROW_CHARACTERS:,} characters. Shorten it.")


def too_deep(where: str) -> BadInput:
    return BadInput(f"{where}: nested deeper than the limit of {MAX_NESTING} levels. Flatten it.")


def too_wide(where: str) -> BadInput:
    return BadInput(f"{where}: more than the limit of {MAX_COLUMNS:,} columns. Remove those not needed.")


def too_large(source: str) -> BadInput:
    return BadInput(
        f"{source}: larger than the limit of {MAX_WHOLE_BYTES // 10**6} MB for this format. "
        "Save it as JSON Lines (.jsonl), CSV or Parquet, which have none."
    )
