"""A model as a long table, with one row for each outcome."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from valuefn.core.arrays import Floats, Ints, offsets
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels, TextLabels, plain_labels, whole_or_text
from valuefn.mdp.build.listed import Listing, stage_from_listing
from valuefn.mdp.build.names import Names, Terminal, terminal_mask
from valuefn.mdp.storage import Stage

# Headings are compared without case, spaces or punctuation.
_HEADINGS = {
    "state": ("state", "statefrom"),
    "action": ("action",),
    "next_state": ("nextstate", "stateto"),
    "probability": ("probability",),
    "reward": ("reward",),
    "cost": ("cost",),
}


@dataclass(frozen=True)
class _Table:
    """Columns under their standard names, indexed by row number."""

    frame: pd.DataFrame
    source: str
    is_text: bool

    def column(self, name: str) -> pd.Series[Any]:
        if name not in self.frame:
            raise ModelError(f"{self.source} has no column {name!r}.")
        column = self.frame[name]
        for row in column.index[column.isna()][:1]:
            raise ModelError(f"{self.source}, row {row}: {name} is empty.")
        return column

    def numbers(self, name: str) -> Floats:
        column = self.column(name)
        for row in column.index[pd.to_numeric(column, errors="coerce").isna()][:1]:
            raise ModelError(f"{self.source}, row {row}: {name} is {column[row]!r}, not a number.")
        return np.array(column.to_numpy(), dtype=np.float64)

    def payoff(self) -> str | None:
        found = [name for name in ("reward", "cost") if name in self.frame]
        if len(found) > 1:
            raise ModelError(f"{self.source} has both a reward and a cost column. Keep one.")
        return found[0] if found else None

    def distinct(self, name: str) -> tuple[Ints, tuple[Any, ...]]:
        """Return each row's index into the column's labels, which are in order of appearance."""
        codes, labels = pd.factorize(self.column(name))
        return codes, tuple(map(whole_or_text, labels)) if self.is_text else plain_labels(labels)


def read_model_table(table: Any, rewards: Any, terminal: Terminal) -> tuple[Stage, Names]:
    main = _read(table, "The table")
    payoffs = main if rewards is None else _read(rewards, "The table of rewards")
    payoff = payoffs.payoff()
    if payoff is None:
        raise ModelError(f"{payoffs.source} has no column 'reward' or 'cost'.")
    if payoffs is not main and main.payoff():
        raise ModelError(f"Both tables have a column of {main.payoff()}s. Keep one.")

    state_codes, sources = main.distinct("state")
    action_codes, actions = main.distinct("action")
    target_codes, targets = main.distinct("next_state")
    states = TextLabels(tuple(dict.fromkeys(sources + targets)), "state")
    names = Names(states, TextLabels(actions, "action"), minimize=payoff == "cost")
    pair_codes, pairs = pd.factorize(state_codes * len(actions) + action_codes)
    order = np.argsort(pair_codes, kind="stable")
    listing = Listing(
        *np.divmod(pairs, len(actions)),
        offsets(np.bincount(pair_codes)),
        _indices(targets, states)[target_codes[order]],
        main.numbers("probability")[order],
        main.numbers(payoff)[order] if payoffs is main else None,
        None if payoffs is main else _pair_rewards(payoffs, payoff, pairs, names),
    )
    return stage_from_listing(listing, terminal_mask(terminal, states), names), names


def _read(source: Any, name: str) -> _Table:
    is_text = not isinstance(source, pd.DataFrame)
    if is_text:
        name = os.fspath(source)
        try:
            with open(source, encoding="utf-8-sig") as file:
                frame = pd.read_csv(file, dtype=str, keep_default_na=False, na_values=[""])
        except (OSError, ValueError) as error:
            raise ModelError(f"Cannot read {name}: {getattr(error, 'strerror', error)}") from None
        frame.index += 2  # as a spreadsheet counts, below the headings
    else:
        frame = source.reset_index(drop=True)
    standard = {heading: name for name, headings in _HEADINGS.items() for heading in headings}
    frame = frame.rename(columns=lambda text: standard.get(re.sub(r"[\W_]", "", str(text).lower())))
    frame = frame.loc[:, frame.columns.notna()]
    for repeated in frame.columns[frame.columns.duplicated()]:
        raise ModelError(f"{name} has two columns for {repeated!r}.")
    if not len(frame):
        raise ModelError(f"{name} has no rows.")
    return _Table(frame, name, is_text)


def _indices(labels: tuple[Any, ...], known: Labels) -> Ints:
    return np.array([known.index(label) for label in labels])


def _pair_rewards(table: _Table, payoff: str, pairs: Ints, names: Names) -> Floats:
    (state_codes, states), (action_codes, actions) = map(table.distinct, ("state", "action"))
    n_actions = len(names.actions)
    given = _indices(states, names.states)[state_codes] * n_actions
    given += _indices(actions, names.actions)[action_codes]
    index = pd.Index(given)
    for faulty, fault in (index.duplicated(), "again"), (~index.isin(pairs), "with no transitions"):
        for row in np.flatnonzero(faulty)[:1]:
            where = names.pair(*divmod(given[row], n_actions))
            raise ModelError(f"{table.source}, row {table.frame.index[row]}: {where} {fault}.")
    rows = index.get_indexer(pd.Index(pairs))
    for pair in pairs[rows < 0][:1]:
        raise ModelError(
            f"{table.source} has no {payoff} for {names.pair(*divmod(pair, n_actions))}."
        )
    return table.numbers(payoff)[rows]
