"""From a cell to the label that it spells, and back."""

from __future__ import annotations

import contextlib
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Ints
from valuefn.core.errors import ModelError
from valuefn.core.labels import GridLabels, Labels, label_text, plain_labels, whole_or_text

#: The code of an empty cell.
EMPTY = -1

# A spreadsheet would run these as formulas. An apostrophe before one makes it text.
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NEGATIVE = re.compile(r"-\d+(\.\d+)?(e[-+]?\d+)?", re.ASCII)


class Coded(NamedTuple):
    """A column of labels: each row has an index into ``labels``, or `EMPTY`."""

    codes: Ints
    labels: Sequence[Any]


def shielded(text: str, *, runs_formulas: bool) -> str:
    """Return text as a cell that stays text in a spreadsheet, and that `spelt` reads back."""
    at_risk = runs_formulas or text.startswith("'")
    needed = at_risk and _FORMULA.match(text) and not _NEGATIVE.fullmatch(text)
    return f"'{text}" if needed else text


def tidy(text: str) -> str:
    """Remove the differences that cannot be seen."""
    if not text.isascii():
        text = re.sub("[\u200b\ufeff]", "", text).replace("\u00a0", " ")
        text = unicodedata.normalize("NFC", text)
    return text.strip()


def spelt(cell: Any) -> int | str:
    """Return the label in a cell of a file: an integer, or else its text."""
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)  # a workbook has no other kind of integer
    text = tidy(label_text(cell))
    if text.startswith("'") and _FORMULA.match(text):
        return whole_or_text(text[1:].lstrip())
    return whole_or_text(text)


def read_labels(cells: Sequence[Any], *, from_file: bool) -> Coded:
    """Read distinct cells. Several may spell one label; the codes say which."""
    if from_file and (plain := _plain(cells)) is not None:
        return Coded(np.arange(len(cells), dtype=np.int32), plain)
    if from_file:
        labels: list[Any] = list(map(spelt, cells))
        keys = labels
    else:
        labels = [tidy(cell) if isinstance(cell, str) else cell for cell in plain_labels(cells)]
        # One column may hold 7 where another, with some text in it, holds "7".
        keys = [whole_or_text(label) if isinstance(label, str) else label for label in labels]
    places: dict[Any, int] = {"": EMPTY}
    codes = np.array([places.setdefault(key, len(places) - 1) for key in keys], np.int32)
    distinct, firsts = np.unique(codes, return_index=True)
    return Coded(codes, [labels[first] for first in firsts[distinct != EMPTY].tolist()])


def _plain(cells: Sequence[Any]) -> Sequence[Any] | None:
    """Return the labels, if each cell plainly spells its own. Millions of them often do."""
    kinds = set(map(type, cells))
    if kinds != {str}:
        return cells if kinds == {int} else None
    joined = "".join(cells)
    if not joined.isascii() or "'" in joined or "" in cells:
        return None
    with contextlib.suppress(ValueError):
        whole = list(map(int, cells))
        if list(map(str, whole)) == cells:
            return whole
    if list(map(str.strip, cells)) != cells:
        return None
    return [cell if cell[0] > "9" else whole_or_text(cell) for cell in cells]


def locate(wanted: Sequence[Any], known: Labels) -> Ints:
    """Return the index of each label of a table among a model's, or `EMPTY` for no such."""
    found: list[Any] = list(map(known.find, wanted))
    if None in found:
        by_text = {_read_back(label): index for index, label in enumerate(known)}
        found = [
            by_text.get(_read_back(x), EMPTY) if i is None else i
            for x, i in zip(wanted, found, strict=True)
        ]
    if EMPTY in found:  # as the labels are known already, "WAIT" can only mean "wait"
        by_look: dict[str, Any] = {}
        for index, key in enumerate(map(look, known)):
            by_look[key] = EMPTY if key in by_look else index
        found = [
            by_look.get(look(x), i) if i == EMPTY else i for x, i in zip(wanted, found, strict=True)
        ]
    return np.array(found, np.int32)


def require_legible(labels: Labels, *, exactly: bool = True) -> None:
    """Raise unless a table can tell the labels apart and, if ``exactly``, keep all their text."""
    if isinstance(labels, GridLabels) or isinstance(labels.backing, range):
        return
    seen: dict[Any, Any] = {}
    for label in labels:
        back = _read_back(label)
        if back in seen:
            fault = f"{seen[back]!r} and {label!r} would look the same"
        elif back == "" or "\0" in str(back) or (exactly and str(back) != label_text(label)):
            fault = f"{label!r} would not read back as it is"
        else:
            seen[back] = label
            continue
        raise ModelError(f"In a table, the {labels.kind} {fault}. Rename it, or save as .npz.")


def _read_back(label: Any) -> int | str:
    return spelt(shielded(label_text(label), runs_formulas=False))


def look(label: Any) -> str:
    """Return what is common to labels that a hurried writer would take for the same."""
    text = unicodedata.normalize("NFKC", str(label)).casefold()
    return " ".join(text.removesuffix(".0").removesuffix(".").split())
