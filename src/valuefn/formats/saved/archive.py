"""A tree of plain values and arrays as one ``.npz`` file, with the tree itself as JSON."""

from __future__ import annotations

import json
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

import valuefn
from valuefn.core.errors import ModelError
from valuefn.formats.disk import replacing
from valuefn.formats.saved.record import Damaged, Record

VERSION = 1
_MOST_INFLATION = 1100  # what deflate can reach
_NAME_LENGTH_AT, _ZIP_HEADER = 26, 30  # in a member's header, which its name and extras follow
_ZIP_FAULTS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError),
    *(ValueError, TypeError, KeyError, SyntaxError, OverflowError, OSError, tokenize.TokenError),
)


def write_archive(content: dict[str, Any], path: str) -> None:
    arrays: dict[str, Any] = {}
    names: dict[int, str] = {}

    def outline(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {key: outline(part, f"{name}.{key}".lstrip(".")) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [outline(part, f"{name}.{index}") for index, part in enumerate(value)]
        if isinstance(value, np.ndarray):
            arrays[names.setdefault(id(value), name)] = value  # a shared array is stored once
            return {"array": names[id(value)]}
        value = value.item() if isinstance(value, np.generic) else value
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    stamp = {"format": "valuefn", "version": VERSION, "written_by": valuefn.__version__}
    header = json.dumps(stamp | outline(content, ""))
    with replacing(path) as file:
        np.savez(file, header=np.array(header), **arrays)


class OnDisk:
    """An array that stays in its file, and is read by slices of its first axis, or whole."""

    def __init__(
        self, path: str, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._path, self._offset = path, offset
        self.shape, self.dtype, self.ndim = shape, dtype, len(shape)

    def __getitem__(self, span: slice) -> NDArray[Any]:
        if not 0 <= span.start <= span.stop <= self.shape[0]:
            raise Damaged("an array is shorter than the others say")
        width = math.prod(self.shape[1:])
        offset = self._offset + int(span.start) * width * self.dtype.itemsize
        count = int(span.stop - span.start) * width
        return np.fromfile(self._path, self.dtype, count, offset=offset).reshape(
            -1, *self.shape[1:]
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self[0 : self.shape[0]]


def read_archive(path: str) -> Record:
    """Read all of the file, checking every checksum."""
    return _open(path, _read_array)


def open_archive(path: str, reader: int, readers: int) -> Record:
    """Leave the arrays on disk. The ``readers`` share out the checksums, which need no memory."""

    def locate(archive: zipfile.ZipFile, name: str, size: int) -> Any:
        entry = archive.getinfo(name)
        with archive.open(entry) as member:
            shape, by_columns, kind = _read_header(member, entry, size)
            if (
                entry.compress_type != zipfile.ZIP_STORED
                or by_columns
                or not shape
                or kind.hasobject
            ):
                return _read_array(archive, name, size)
            inside = member.tell()
            while archive.namelist().index(name) % readers == reader and member.read(2**20):
                pass
        lengths = np.fromfile(path, "<u2", 2, offset=entry.header_offset + _NAME_LENGTH_AT)
        return OnDisk(
            path, entry.header_offset + _ZIP_HEADER + int(lengths.sum()) + inside, shape, kind
        )

    return _open(path, locate)


def _open(path: str, take: Callable[[zipfile.ZipFile, str, int], Any]) -> Record:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        try:
            with zipfile.ZipFile(file) as archive:
                if "header.npy" not in archive.namelist():
                    raise Damaged("it has no header")
                header = json.loads(_read_array(archive, "header.npy", size).item())
                _require_known(header, path)
                arrays = {
                    name.removesuffix(".npy"): take(archive, name, size)
                    for name in archive.namelist()
                }
        except ModelError:
            raise
        except _ZIP_FAULTS as error:
            raise Damaged(str(error).rstrip(".") or "it is cut short") from None
    return Record(header, arrays)


def _require_known(header: Any, path: str) -> None:
    if not isinstance(header, dict) or header.get("format") != "valuefn":
        raise Damaged("its header is not of this format")
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise Damaged(f"its version is {version!r}")
    if version > VERSION:
        raise ModelError(
            f"{path} has version {version} of the format, which is newer than this valuefn "
            f"reads ({VERSION}). Upgrade valuefn."
        )


def _read_header(member: Any, entry: zipfile.ZipInfo, archive_size: int) -> tuple[Any, ...]:
    """Return a member's shape, order and type, once they are known to match its bytes."""
    inflation = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: _MOST_INFLATION}
    is_first = npy.read_magic(member) == (1, 0)
    header = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(member)
    stated = member.tell() + math.prod(header[0]) * header[2].itemsize
    if not stated == entry.file_size <= inflation.get(entry.compress_type, 0) * archive_size:
        raise Damaged(f"{entry.filename} is not of the size that it claims")
    return header


def _read_array(archive: zipfile.ZipFile, name: str, archive_size: int) -> NDArray[Any]:
    with archive.open(name) as member:
        _read_header(member, archive.getinfo(name), archive_size)
        member.seek(0)
        array: NDArray[Any] = npy.read_array(member, allow_pickle=False)
    return array
