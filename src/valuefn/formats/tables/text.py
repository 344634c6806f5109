"""A text file as blocks of UTF-8, each of whole rows."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from valuefn.core.errors import ModelError

#: Small enough to stay in cache while it is parsed, and large enough to be worth a call.
BLOCK_BYTES = 2**21
# With any more to choose from, short files are garbled. The first that fits is the likeliest.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def text_blocks(file: BinaryIO, source: str) -> Iterator[bytes]:
    decoded = False
    while block := _next_block(file):
        if not (decoded or block.isascii()):  # ASCII is UTF-8 already
            file, decoded = io.BytesIO(_as_utf8(block + file.read(), source)), True
        elif b"\0" in block:
            raise ModelError(
                f"{source} has NUL bytes, so it is damaged or is not text. Save it as CSV UTF-8."
            )
        else:
            yield block


def _as_utf8(data: bytes, source: str) -> bytes:
    from charset_normalizer import from_bytes

    matches = from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    if not matches:
        raise ModelError(
            f"{source} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8."
        )
    return str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding))).encode()


def _next_block(file: BinaryIO) -> bytes:
    parts = [file.read(BLOCK_BYTES), file.readline()]
    quotes, extra = sum(map(_count_quotes, parts)), 0
    # An odd count means that a quoted cell goes on, unless it is only the inches of a 5" pipe.
    while quotes % 2 and extra < 2**17 and (line := file.readline()):
        parts.append(line)
        quotes, extra = quotes + line.count(b'"'), extra + len(line)
    return b"".join(parts)


def _count_quotes(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord('"'))) if b'"' in text else 0
