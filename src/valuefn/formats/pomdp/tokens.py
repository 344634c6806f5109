"""Cut the text of a .pomdp file into tokens."""

from __future__ import annotations

import io
import re
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import Floats, Indices, Ints
from valuefn.core.errors import ModelError
from valuefn.core.jit import kernel
from valuefn.formats.tables.text import text_blocks

Bytes: TypeAlias = NDArray[np.uint8]

WHOLE, DECIMAL, WORD, COLON, STAR, T, O, R, END, _LONG = range(10)  # noqa: E741
_TOKEN = re.compile(rb"[:*]|[-+]?\s*[^\s:*#]*")
_POWERS = np.array([float(10**power) for power in range(23)])
_BATCH = 2**18
_PADDING = 12  # ends, so that a parser may look ahead without a test


class Tokens:
    """The kind, value and position of every token. A word's value is its index in ``words``."""

    def __init__(self, data: bytes) -> None:
        if not data.isascii() or b"\0" in data:
            try:
                data = b"".join(text_blocks(io.BytesIO(data), "")).replace(b"\xc2\xa0", b" ")
            except ModelError:  # its advice is for tables
                raise ModelError("The file is damaged, or is not text. Save it as UTF-8.") from None
        self.data = data
        text, cursor = np.frombuffer(data, np.uint8), np.zeros(1, np.int64)
        room = min(_BATCH, len(data) + 1)
        batch = np.empty(room, np.uint8), np.empty(room), np.empty(room, np.uint32)
        parts: list[list[NDArray[Any]]] = []
        while cursor[0] < text.size:
            count = _scan(text, cursor, *batch, _POWERS)
            parts.append([column[:count].copy() for column in batch])
        ends = np.uint8(END), np.float64(0), np.uint32(len(data.rstrip()))
        parts.append([np.full(_PADDING, value) for value in ends])
        self.kinds, self.values, self.places = map(np.concatenate, zip(*parts, strict=True))
        self.size = self.kinds.size - _PADDING
        long = np.flatnonzero(self.kinds == _LONG)
        stops = self.values[long].astype(np.int64).tolist()
        spans = zip(self.places[long].tolist(), stops, strict=True)
        self.values[long] = [float(b"".join(data[start:stop].split())) for start, stop in spans]
        self.kinds[long] = DECIMAL
        for token in long[np.isinf(self.values[long])][:1]:
            raise self.error(token, "a number below 1e308")
        named = np.flatnonzero(self.kinds == WORD)
        _, firsts, self.values[named] = np.unique(self.values[named], True, True)
        self.words = [self.text(token) for token in named[firsts].tolist()]

    def text(self, token: int) -> str:
        found = _TOKEN.match(self.data, int(self.places[token]))
        return found[0].decode(errors="replace") if found else ""

    def word(self, token: int) -> str:
        """The token if it is a word, or else nothing."""
        return self.words[int(self.values[token])] if self.kinds[token] == WORD else ""

    def line(self, token: int) -> int:
        place = int(self.places[token])
        return 1 + (self.data.count(b"\n", 0, place) or self.data.count(b"\r", 0, place))

    def error(self, token: int, expected: str, remark: str = "") -> ModelError:
        found = "the end of the file" if token >= self.size else repr(self.text(token)[:40])
        message = f"line {self.line(token)}: expected {expected}, but found {found}. {remark}"
        return ModelError(message.rstrip())


@kernel
def _scan(
    text: Bytes, cursor: Ints, kinds: Bytes, values: Floats, places: Indices, powers: Floats
) -> int:
    """Fill the arrays from ``cursor[0]`` on, and return how many tokens there were.

    A word's value is a hash. A number that one operation cannot round correctly is `_LONG`, and
    its value is where it stops.
    """
    at, count = cursor[0], 0
    while at < text.size and count < kinds.size:
        byte = text[np.uint64(at)]
        if byte <= 32:
            at += 1
            continue
        if byte == 35:  # a comment
            while at < text.size and text[at] != 10 and text[at] != 13:
                at += 1
            continue
        places[count], start = at, at
        kind, value = COLON if byte == 58 else STAR, 0.0
        if byte == 58 or byte == 42:
            at += 1
        else:
            if byte == 43 or byte == 45:  # a sign may stand apart from its number
                at += 1
                while at < text.size and (text[at] == 32 or 9 <= text[at] <= 13):
                    at += 1
            digits, figures, shift, power, power_sign, code = 0.0, 0, 0, 0, 1, np.uint64(2**32)
            part, last = 0, 0  # whole, fraction, exponent, or no number at all
            while at < text.size:
                char = int(np.int64(text[np.uint64(at)]))
                if char <= 32 or char == 58 or char == 42 or char == 35:
                    break
                if 48 <= char <= 57 and part < 2:
                    digits, figures, shift = 10.0 * digits + (char - 48), figures + 1, shift + part
                elif 48 <= char <= 57:
                    power = 10 * power + char - 48 if power < 10_000 else power
                elif char == 46 and part == 0:
                    part = 1
                elif char | 32 == 101 and part < 2 and figures:
                    part = 2
                elif (char == 43 or char == 45) and part == 2 and last | 32 == 101:
                    power_sign = 44 - char
                else:
                    part = 3
                code = (code ^ np.uint64(char)) * np.uint64(0x9E3779B97F4A7C15)
                code ^= code >> np.uint64(31)
                at, last = at + 1, char
            power = power_sign * power - shift
            if part == 3 or not figures or (part == 2 and not 48 <= last <= 57):
                kind, value = WORD, float(code >> np.uint64(11))
                if at == start + 1:
                    kind = T if byte == 84 else O if byte == 79 else R if byte == 82 else WORD
            elif digits >= 2.0**53 or not -22 <= power <= 22:
                kind, value = _LONG, float(at)
            else:
                kind = WHOLE if part == 0 and byte >= 48 else DECIMAL
                value = digits * powers[power] if power > 0 else digits / powers[-power]
                value = 0.0 - value if byte == 45 else value
        kinds[count], values[count] = kind, value
        count += 1
    cursor[0] = at
    return count
