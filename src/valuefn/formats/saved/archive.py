"""A tree of plain values and arrays as one ``.npz`` file, with the tree itself as JSON."""

from __future__ import annotations

import json
import math
import os
import tokenize
import zipfile
import zlib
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


def read_archive(path: str) -> Record:
    """Read all of the file, checking every checksum."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        try:
            with zipfile.ZipFile(file) as archive:
                if "header.npy" not in archive.namelist():
                    raise Damaged("it has no header")
                header = json.loads(_read_array(archive, "header.npy", size).item())
                _require_known(header, path)
                arrays = {
                    name.removesuffix(".npy"): _read_array(archive, name, size)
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


def _read_array(archive: zipfile.ZipFile, name: str, archive_size: int) -> NDArray[Any]:
    """Read one member, once its stated shape is known to match the bytes that are there."""
    entry = archive.getinfo(name)
    most = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: _MOST_INFLATION}.get(
        entry.compress_type, 0
    )
    with archive.open(entry) as member:
        is_first = npy.read_magic(member) == (1, 0)
        shape, _, kind = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(
            member
        )
        stated = member.tell() + math.prod(shape) * kind.itemsize
        if not stated == entry.file_size <= most * archive_size:
            raise Damaged(f"{name} is not of the size that it claims")
        member.seek(0)
        array: NDArray[Any] = npy.read_array(member, allow_pickle=False)
    return array
