"""Opening files: a failure becomes one clear message, and never leaves half a file."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from typing import BinaryIO, TypeAlias

from valuefn.core.errors import ModelError

Path: TypeAlias = str | os.PathLike[str]


def suffix(path: Path) -> str:
    """The ending that tells the format, such as ``.csv`` or ``.pomdp.gz``."""
    stem, ending = os.path.splitext(os.fspath(path).lower())
    return os.path.splitext(stem)[1] + ending if ending == ".gz" else ending


@contextlib.contextmanager
def reading(path: Path) -> Iterator[str]:
    """Give the path as text, and name it if the system refuses to read it."""
    try:
        yield os.fspath(path)
    except OSError as error:
        raise ModelError(f"Cannot read {os.fspath(path)}: {error.strerror or error}.") from None


def require_writable(path: str) -> None:
    """Raise for what can be known before any work is done."""
    target = os.path.realpath(path)
    if not os.path.isdir(os.path.dirname(target)):
        raise ModelError(f"Cannot write {path}: its folder does not exist.")
    if os.path.exists(target) and not (os.path.isfile(target) and os.access(target, os.W_OK)):
        raise ModelError(f"Cannot write {path}: it is read-only, or is not a file.")


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Open a new file, which takes the place of ``path`` only once all of it is on the disk."""
    require_writable(path)
    target = os.path.realpath(path)  # a link stays a link
    draft = os.path.join(os.path.dirname(target), f".valuefn-{os.urandom(8).hex()}.part")
    try:
        with open(draft, "xb") as file:
            if os.path.exists(target):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except (OSError, UnicodeEncodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ModelError(f"Cannot write {path}: {cause}. Nothing was changed.") from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)
