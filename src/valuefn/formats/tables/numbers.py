"""Numbers as people type them: 0,25 and 25% and 1/4 and (1,200.50)."""

from __future__ import annotations

import math
import numbers
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple

_MOST_VOTES = 1000
_LONGEST = 400  # characters; the exact decimal of any ordinary float is shorter
_CURRENCY = re.compile(r"^([-+(]?) *[$€£¥₹] *| *[$€£¥₹](?=[-)]?$)")
_SIGNED = re.compile(r"\((?P<owed>.+)\)|(?P<trailing>.+)-|(?P<sign>[-+]?) *(?P<plain>.+)")
_RAISED = re.compile("[\u00b2\u00b3\u00b9\u00bc-\u00be\u2070-\u2089\u2150-\u215e]")
_MARK_NAMES = {".": "point", ",": "comma"}


def _grammar(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{other} '\u2019])\d{{3}}(?:(?P=gap)\d{{3}})*"
    return re.compile(
        rf"(?=[{mark}]?\d)(?P<whole>\d*|{grouped})(?:[{mark}](?P<part>\d*))?"
        r"(?:e(?P<power>[-+]?\d{1,3}))? *(?P<percent>%?)",
        re.ASCII,
    )


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


class Notation(NamedTuple):
    """How one table writes its numbers.

    Attributes:
        mark: The decimal mark, or None if nothing in the table shows it.
        expects_points: Whether 1.234 has a decimal point where nothing shows the mark.
    """

    mark: str | None
    expects_points: bool

    def informed_by(self, cells: Iterable[Any]) -> Notation:
        """Take the mark from the cells that only one mark can explain, unless it is known."""
        if self.mark:
            return self
        marked = (cell for cell in cells if isinstance(cell, str) and ("." in cell or "," in cell))
        shown = (marks for marks in map(_readings, marked) if len(marks) == 1)
        votes = Counter(mark for marks in islice(shown, _MOST_VOTES) for mark in marks)
        return self._replace(mark=votes.most_common(1)[0][0]) if votes else self

    def read(self, cell: Any) -> float:
        """Return a cell's number, or NaN if it is empty. A `ValueError` says why it has none."""
        if isinstance(cell, numbers.Real | Decimal) and not isinstance(cell, bool):
            try:
                return float(cell)
            except OverflowError:
                raise ValueError("the number is too large") from None
        if not isinstance(cell, str):
            raise ValueError(f"{cell} is a {type(cell).__name__}, not a number")
        if is_blank(cell):
            return math.nan
        shown, readings = repr(cell.strip()[:60]), _readings(cell, self.mark)
        if not readings:
            if self.mark and _readings(cell):
                raise ValueError(
                    f"{shown} does not fit the decimal {_MARK_NAMES[self.mark]} of the other rows"
                )
            raise ValueError(f"{shown} is not a number")
        if len(set(readings.values())) > 1 and not (self.expects_points and "." in cell):
            small, large = sorted(readings.values(), key=abs)
            raise ValueError(
                f"{shown} could be {small:g} or {large:g}, and no other number shows the decimal "
                "mark. Add a 0 at its end, or leave out the thousands separator"
            )
        return next(iter(readings.values()))


def is_blank(text: str) -> bool:
    """Whether a cell is empty, or has only the dash that stands for nothing."""
    return text.strip() in ("", "-", "\u2013", "\u2014")


def _readings(text: str, mark: str | None = None) -> dict[str, float]:
    """Return the number that ``text`` is under each decimal mark, where it is one."""
    if len(text) > _LONGEST:
        return {}
    # The space keeps 1½ from becoming 11/2.
    text = unicodedata.normalize("NFKC", _RAISED.sub(r" \g<0>", text)).strip().lower()
    text = text.replace("\u2212", "-").replace("\u2013", "-").replace("\u2044", "/")
    signed = _SIGNED.fullmatch(_CURRENCY.sub(r"\1", text, count=1))
    if signed is None:
        return {}
    size = signed["owed"] or signed["trailing"] or signed["plain"]
    sign = 1 if signed["sign"] in ("", "+") else -1
    sizes = {each: _magnitude(size, _GRAMMARS[each]) for each in mark or ".,"}
    return {each: sign * number for each, number in sizes.items() if not math.isnan(number)}


def _magnitude(text: str, grammar: re.Pattern[str]) -> float:
    if text in ("inf", "infinity", "∞"):
        return math.inf
    if text.count("/") == 1:
        above, below = (_magnitude(side.strip(), grammar) for side in text.split("/"))
        return above / below if below else math.nan
    parts = grammar.fullmatch(text)
    if parts is None:
        return math.nan
    whole = parts["whole"].replace(parts["gap"] or " ", "")
    # Moving the point rounds once, so that 7% is the same float as 0.07.
    power = int(parts["power"] or 0) - 2 * len(parts["percent"])
    return float(f"{whole}.{parts['part'] or ''}e{power}")
