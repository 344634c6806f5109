"""Read a .pomdpx file, and flatten its variables into one state, action and observation."""

from __future__ import annotations

import graphlib
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from valuefn.core.arrays import Floats, Ints, offsets, ranges
from valuefn.core.labels import Labels
from valuefn.formats.options import Options
from valuefn.formats.pomdp.document import (
    Element,
    Factor,
    FactorReader,
    parse_xml,
    read_values,
    value_names,
)
from valuefn.formats.pomdp.source import (
    MOST_ENTRIES,
    MOST_OBSERVATIONS,
    MOST_PAIRS,
    criterion,
    located,
    read_bytes,
    require_within,
)
from valuefn.pomdp.model import POMDP

_SECTIONS = "InitialStateBelief", "StateTransitionFunction", "ObsFunction", "RewardFunction"
_MOST_ACTIONS = 100_000


class _Variables:
    """The names that a file declares, by their part in the model."""

    def __init__(self, element: Element) -> None:
        self.values: dict[str, Labels] = {}
        self.before: list[str] = []
        self.after: list[str] = []
        self.visible: list[int] = []
        for state in element.all("StateVar", "ObsVar", "ActionVar", "RewardVar"):
            shown = state.attributes.get("fullyObs", "false").strip().lower()
            if shown not in ("true", "false", "1", "0"):
                raise state.error('expected fullyObs to be "true" or "false".')
            self.visible += [len(self.before)] * (shown in ("true", "1"))
            self.before.append(self._declare(state, "vnamePrev", "s"))
            self.after.append(self._declare(state, "vnameCurr", "s"))
        self.signals, self.actions = (
            [
                self._declare(child, "vname", tag[0].lower())
                for child in element.children
                if child.tag == tag
            ]
            for tag in ("ObsVar", "ActionVar")
        )
        self.rewards = [c.attribute("vname") for c in element.children if c.tag == "RewardVar"]
        if not (self.before and self.actions):
            raise element.error("expected at least one <StateVar> and one <ActionVar>.")
        require_within(self.count(self.actions), _MOST_ACTIONS, "actions")
        require_within(self.count(self.before + self.actions), MOST_PAIRS, "state-action pairs")
        require_within(self.count(self.signals), MOST_OBSERVATIONS, "observations")

    def _declare(self, element: Element, attribute: str, prefix: str) -> str:
        name = element.attribute(attribute)
        if name in self.values:
            raise element.error(f"the variable {name[:40]!r} is declared twice.")
        self.values[name] = read_values(element, name, prefix)
        return name

    def count(self, names: Sequence[str]) -> int:
        return math.prod(len(self.values[name]) for name in names)

    def digits(self, names: Sequence[str], joint: Any) -> dict[str, Any]:
        """Split joint indices into one for each variable. The last changes fastest."""
        digits = {}
        for name in reversed(names):
            joint, digits[name] = np.divmod(joint, len(self.values[name]))
        return digits

    def joint(self, names: Sequence[str], digits: dict[str, Any], size: int) -> Ints:
        joint = np.zeros(size, np.int32)  # every table and every count of states fits
        for name in names:
            joint *= len(self.values[name])
            joint += digits[name]
        return joint

    def labels(self, names: Sequence[str], kind: str) -> Labels:
        lists = [value_names(self.values[name]) for name in names]
        return Labels(tuple(lists[0] if len(lists) == 1 else itertools.product(*lists)), kind)


class _Cases(NamedTuple):
    """Joint outcomes: the row that each began as, its chance, and the value of each variable."""

    origins: Ints
    chances: Floats
    digits: dict[str, Any]

    @classmethod
    def of(cls, size: int, digits: dict[str, Any]) -> _Cases:
        return cls(np.arange(size, dtype=np.int32), np.ones(size), digits)


class _Drawer:
    """Multiplies out the factors of one section, keeping only what has a chance."""

    def __init__(self, variables: _Variables, factors: list[Factor]) -> None:
        self._variables, self._count = variables, 0
        self._tables = [
            (factor, csr_array(factor.table.reshape(-1, factor.table.shape[-1])))
            for factor in factors
        ]

    def draw(self, cases: _Cases) -> _Cases:
        origins, chances, digits = cases.origins, cases.chances, dict(cases.digits)
        for factor, table in self._tables:
            rows = self._variables.joint(factor.parents, digits, origins.size)
            entries: Ints = table.indptr[rows]
            counts = table.indptr[rows + 1] - entries
            require_within(self._count + int(counts.sum()), MOST_ENTRIES, "probabilities")
            if counts.max() > 1:
                entries, copies = ranges(entries, counts), np.repeat(np.arange(rows.size), counts)
                origins, chances = origins[copies], chances[copies] * table.data[entries]
                digits = {name: v[copies] if np.ndim(v) else v for name, v in digits.items()}
            digits[factor.name] = table.indices[entries].astype(np.int32, copy=False)
        self._count += origins.size
        return _Cases(origins, chances, digits)


def read(path: str, options: Options) -> POMDP:
    data = read_bytes(path)
    with located(path):
        return parse(data, options)


def parse(data: bytes, options: Options) -> POMDP:
    root = parse_xml(data, "pomdpx")
    root.all("Description", "Discount", "Variable", *_SECTIONS)
    stated = root.find("Discount")
    discount = None if stated is None else float(stated.numbers(1)[0])
    if stated is not None and not 0 <= (discount or 0) <= 1:
        raise stated.error("expected a discount between 0 and 1.")
    given = criterion(options, discount, None)
    names = _Variables(root.one("Variable"))
    opening, moves, sights, payoffs = _read_factors(root, names)
    n_states, n_actions = names.count(names.before), names.count(names.actions)
    n_signals, every = names.count(names.signals), np.arange(n_states, dtype=np.int32)
    before, after = names.digits(names.before, every), names.digits(names.after, every)
    mover, seer = _Drawer(names, moves), _Drawer(names, sights)
    transitions, sensor, rewards = [], [], []
    for action in range(n_actions):
        acting = names.digits(names.actions, action)
        moved = mover.draw(_Cases.of(n_states, before | acting))
        seen = seer.draw(_Cases.of(n_states, after | acting))
        transitions.append(_matrix(moved, moved.chances, names, names.after, n_states))
        sensor.append(_matrix(seen, seen.chances, names, names.signals, n_states))
        earned = _rewards(moved, payoffs, names, sights)
        rewards.append(_matrix(moved, earned, names, names.after, n_states))
    start: Any = options.start
    if start is None and opening:
        first = _Drawer(names, opening).draw(_Cases.of(1, {}))
        start = _matrix(first, first.chances, names, names.before, 1).toarray()[0]
    known, visible = None, [names.after[k] for k in names.visible]
    observed = names.signals
    if visible:
        known = names.joint(visible, after, n_states)
        if not observed or not _is_deducible(known, transitions, sensor):
            observed = visible + observed
            require_within(names.count(observed), MOST_OBSERVATIONS, "observations")
            sensor = [
                _also_seeing(matrix, known, names.count(visible) * n_signals) for matrix in sensor
            ]
    return POMDP(
        transitions,
        sensor,
        rewards,
        **given,
        start=start,
        states=names.labels(names.before, "state"),
        actions=names.labels(names.actions, "action"),
        observations=names.labels(observed, "observation") if observed else None,
        known=known,
    )


def _read_factors(root: Element, names: _Variables) -> list[list[Factor]]:
    reader = FactorReader(names.values)
    sections: list[list[Factor]] = []
    subjects = names.before, names.after, names.signals
    parents: list[list[str]] = [[], names.actions + names.before, names.actions + names.after]
    for tag, subject, allowed in zip(_SECTIONS, subjects, parents, strict=False):
        optional = not subject or (tag == _SECTIONS[0] and len(names.visible) == len(subject))
        section = root.find(tag) if optional else root.one(tag)
        if section is None:
            sections.append([])
            continue
        factors = [
            reader.read(each, subject, allowed + subject) for each in section.all("CondProb")
        ]
        if sorted(factor.name for factor in factors) != sorted(subject):
            raise section.error(f"expected exactly one <CondProb> for each of {subject}.")
        by_name = {factor.name: factor for factor in factors}
        try:
            order = list(
                graphlib.TopologicalSorter({f.name: f.parents for f in factors}).static_order()
            )
        except graphlib.CycleError:
            raise section.error("these variables depend on each other in a circle.") from None
        sections.append([by_name[name] for name in order if name in by_name])
    section = root.find(_SECTIONS[-1])
    terms = [] if section is None else section.all("Func")
    return [*sections, [reader.read(term, names.rewards, list(names.values)) for term in terms]]


def _matrix(
    cases: _Cases, values: Floats, names: _Variables, columns: Sequence[str], n_rows: int
) -> csr_array:
    starts = offsets(np.bincount(cases.origins, minlength=n_rows)).astype(np.int32)
    targets = names.joint(columns, cases.digits, values.size)
    return csr_array((values, targets, starts), shape=(n_rows, names.count(columns)))


def _rewards(moved: _Cases, terms: list[Factor], names: _Variables, sights: list[Factor]) -> Floats:
    """Return the reward of each transition, averaged over what is then observed."""
    total = np.zeros(moved.origins.size)
    for term in terms:
        cases = _Cases.of(total.size, moved.digits)
        if set(term.parents) & set(names.signals):
            cases = _Drawer(names, sights).draw(cases)
        values = term.table.ravel()[names.joint(term.parents, cases.digits, cases.origins.size)]
        with np.errstate(over="ignore", invalid="ignore"):  # the model refuses what is not finite
            total += np.bincount(cases.origins, cases.chances * values)
    return total


def _is_deducible(known: Ints, transitions: list[csr_array], sensor: list[csr_array]) -> bool:
    """Whether the visible part's new value follows from its old one, the action and the signal."""
    width = int(known.max()) + 1
    for moves, sights in zip(transitions, sensor, strict=True):
        sources = np.repeat(known.astype(np.int64), np.diff(moves.indptr))
        counts = np.diff(sights.indptr)[moves.indices]
        if counts.sum() > MOST_ENTRIES:
            return False
        signals = sights.indices[ranges(sights.indptr[moves.indices], counts)]
        clues = np.repeat(sources, counts) * sights.shape[1] + signals
        if width * width * sights.shape[1] >= 2**63:
            return False
        cases = np.sort(clues * width + np.repeat(known[moves.indices], counts))
        if ((np.diff(cases) != 0) & (np.diff(cases // width) == 0)).any():
            return False
    return True


def _also_seeing(sensor: csr_array, known: Ints, width: int) -> csr_array:
    signals = np.repeat(known, np.diff(sensor.indptr)) * sensor.shape[1] + sensor.indices
    return csr_array((sensor.data, signals, sensor.indptr), shape=(sensor.shape[0], width))
