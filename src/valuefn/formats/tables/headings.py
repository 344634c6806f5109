"""Find a table's row of headings, and tell what each column is for."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from valuefn.core.errors import ModelError

#: Titles and notes may fill this many rows above the headings.
MOST_ROWS_ABOVE = 100

# Each role's other names, as `_folded` leaves them.
_OTHER_NAMES = {
    "state": "from statefrom fromstate currentstate idstatefrom states s",
    "action": "actions decision idaction a",
    "next_state": "to stateto tostate next statenext newstate successor idstateto",
    "probability": "prob p pr chance probabilities transitionprobability transitionprob",
    "reward": "rewards r",
    "cost": "costs",
    "step": "timestep",
    # Any of these may be the step, or a mere remark.
    "period": "t time stage epoch cycle year quarter month week day",
    "start_probability": "",
    "state_is_terminal": "",
    "final_value": "",
    "must_end": "",
    "terminated": "terminal isterminal isterminated termination terminations terminals",
    "truncated": "istruncated truncation truncations timeout timeouts",
    "done": "dones isdone",
    "episode": "episodeid episodenumber trajectory trajectoryid",
    "ratio": "importanceratio rho",
}
_ROLES = {name: role for role, names in _OTHER_NAMES.items() for name in names.split()}
_OWN_NAMES = {role.replace("_", ""): role for role in _OTHER_NAMES}
_UNIT = re.compile(r"\s*[(\[].*[)\]]\s*$", re.DOTALL)


class Schema(NamedTuple):
    """The columns that a kind of table has, by role.

    Attributes:
        required: What marks the row of headings.
        labels: Groups of columns that share their labels.
        wide_unless: If any of these is missing, every other column is read as numbers too.
        keeps_spare: Whether to read the columns that have no role.
    """

    required: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...]
    numbers: tuple[str, ...]
    wide_unless: tuple[str, ...] = ()
    keeps_spare: bool = False


class Headings:
    """A row of cells, read as the headings of a kind of table."""

    def __init__(self, cells: Sequence[Any], schema: Schema, source: str) -> None:
        self.cells, self._schema, self._source = cells, schema, source
        wanted = {*schema.numbers, *(role for group in schema.labels for role in group)}
        self._claims: dict[str, list[tuple[int, int]]] = {}
        for column, cell in enumerate(cells):
            role, doubt = _role_of(cell)
            if role in wanted:
                self._claims.setdefault(role, []).append((doubt, column))
        self.disowned: set[int] = set()
        self.n_roles = len(self._claims)
        self.missing = [role for role in schema.required if role not in self]
        self.is_wide = not all(role in self for role in schema.wide_unless)

    def __contains__(self, role: str) -> bool:
        return role in self._claims

    def candidates(self, role: str) -> list[int]:
        """Return the columns that may have this role, the likeliest first."""
        return [column for _, column in sorted(self._claims.get(role, []))]

    def column(self, role: str) -> int:
        if role not in self:
            raise self.lacking(repr(role))
        (doubt, column), *others = sorted(self._claims[role])
        if others and others[0][0] == doubt:
            raise ModelError(
                f"{self._source} has two columns for {role!r}: {self.name(column)} and "
                f"{self.name(others[0][1])}. Keep one."
            )
        return column

    def disown(self, columns: Iterable[int]) -> None:
        """Take away the roles of columns that have turned out to be something else."""
        lost = set(columns)
        self.disowned |= lost
        claims = {role: [c for c in own if c[1] not in lost] for role, own in self._claims.items()}
        self._claims = {role: own for role, own in claims.items() if own}

    def label_groups(self) -> list[list[int]]:
        roles = [[role for role in group if role in self] for group in self._schema.labels]
        if self.is_wide:
            roles = [[r for r in group if r not in self._schema.wide_unless] for group in roles]
        return [list(map(self.column, group)) for group in roles if group]

    def number_columns(self) -> list[int]:
        if not self.is_wide:
            return sorted(c for role in self._schema.numbers for c in self.candidates(role))
        labelled = {column for group in self.label_groups() for column in group}
        return [c for c, cell in enumerate(self.cells) if c not in labelled and str(cell).strip()]

    def spare_columns(self) -> list[int]:
        """Return the named columns that are to be read, but hold neither labels nor numbers."""
        if not self._schema.keeps_spare:
            return []
        taken = {*self.number_columns(), *(c for group in self.label_groups() for c in group)}
        return [c for c, cell in enumerate(self.cells) if c not in taken and str(cell).strip()]

    def roles_of(self, column: int) -> set[str]:
        """Return the roles for which a column is the likeliest."""
        return {role for role in self._claims if self.candidates(role)[0] == column}

    def name(self, column: int) -> str:
        cell = self.cells[column]
        return repr(cell.strip() if isinstance(cell, str) else cell)

    def lacking(self, what: str) -> ModelError:
        names = [self.name(c)[:40] for c, cell in enumerate(self.cells[:12]) if str(cell).strip()]
        found = f"Its headings are {', '.join(names)}." if names else "It is empty."
        return ModelError(f"{self._source} has no column {what}. {found}")

    def require(self) -> None:
        if self.missing:
            raise self.lacking(" or ".join(map(repr, self.missing)))

    @property
    def merit(self) -> tuple[int, int, bool]:
        return -len(self.missing), self.n_roles, any(self.cells)


def find_headings(
    rows: Iterable[Sequence[Any]], schema: Schema, source: str
) -> tuple[int, Headings]:
    """Return the first row that names all required columns, or else the most, and its index."""
    best = 0, Headings([], schema, source)
    for index, cells in enumerate(islice(rows, MOST_ROWS_ABOVE + 1)):
        headings = Headings(cells, schema, source)
        if headings.merit > best[1].merit:
            best = index, headings
        if not headings.missing and headings.n_roles > 1:
            break
    return best


def _role_of(cell: Any) -> tuple[str | None, int]:
    """Return a heading's role, and a rank that is least for the role's own name."""
    if not isinstance(cell, str) or len(cell) > 200:
        return None, 0
    text = unicodedata.normalize("NFKC", cell).casefold()
    if re.fullmatch(r"\s*(state|s)\s*(['\u2019\u2032]|\(t ?\+ ?1\))\s*", text):
        return "next_state", 1
    for doubt, name in (0, _folded(text)), (2, _folded(_UNIT.sub("", text))):
        if name in _OWN_NAMES:
            return _OWN_NAMES[name], doubt
        if name in _ROLES:
            # A letter may as well be the name of a state, in the wide form.
            return _ROLES[name], doubt + (1 if len(name) > 1 else 4)
    return None, 0


def _folded(text: str) -> str:
    return re.sub(r"[\W_]", "", text)
