"""A model file's bytes, unzipped, and the limits on what it may ask for."""

from __future__ import annotations

import contextlib
import gzip
import zlib
from collections.abc import Iterator
from typing import Any

from valuefn.core.errors import ModelError
from valuefn.formats.options import NoCriterion, Options

MOST_BYTES = 2**29
MOST_PAIRS = 20_000_000
MOST_OBSERVATIONS = 10_000_000
MOST_ENTRIES = 50_000_000
_KEPT_BYTES = 2**26


def read_bytes(path: str) -> bytes:
    """Return the content. A large file is measured first, so that a bomb takes no memory."""
    with open(path, "rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        try:
            parts, size = [], 0
            while size <= MOST_BYTES and (part := file.read(2**22)):
                size += len(part)
                if size <= _KEPT_BYTES:
                    parts.append(part)
            if size > MOST_BYTES:
                raise ModelError(
                    f"{path} holds more than the limit of {MOST_BYTES >> 20} MiB of text."
                )
            if size <= _KEPT_BYTES:
                return b"".join(parts)
            file.seek(0)
            return file.read(size)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ModelError(f"{path} is a damaged gzip file: {error}.") from None


def require_within(count: float, limit: int, what: str) -> None:
    if count > limit:
        shown = f"{count:,.0f}" if count < 1e18 else "over 1e18"
        raise ModelError(f"The model has {shown} {what}, and the limit for a file is {limit:,}.")


@contextlib.contextmanager
def located(path: str) -> Iterator[None]:
    """Put the file's name before any complaint about it."""
    try:
        yield
    except ModelError as error:
        joint = "," if str(error).startswith("line ") else ":"
        raise type(error)(f"{path}{joint} {error}") from None


def criterion(options: Options, discount: float | None, horizon: int | None) -> dict[str, Any]:
    """The caller's discount and horizon, each in the place of the file's."""
    discount = discount if options.discount is None else options.discount
    horizon = horizon if options.horizon is None else options.horizon
    if discount is None and horizon is None:
        raise NoCriterion("The file has no discount. Add one, or give a discount or a horizon.")
    return {"discount": discount, "horizon": horizon}
