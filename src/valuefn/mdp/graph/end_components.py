"""Maximal end components: the largest sets that a policy can move around in for ever."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Bools, Indices
from valuefn.mdp.graph.components import staying_within, strong_components
from valuefn.mdp.graph.reach import Incoming, seal_off
from valuefn.mdp.storage import TERMINAL_ROW, Pairs


class EndComponents(NamedTuple):
    """Where a policy can stay for ever.

    Attributes:
        inside: The pairs that belong to an end component.
        leader: For each state, one state that stands for its end component; or else itself.
    """

    inside: Bools
    leader: Indices


def end_components(pairs: Pairs, among: Bools, coarser: Indices) -> EndComponents:
    """Find those made of the pairs ``among``, given groups of states that none straddles."""
    everyone = np.arange(pairs.n_states, dtype=np.uint32)
    active = staying_within(pairs, among & (pairs.row != TERMINAL_ROW), coarser)
    # A pair that only stays put would keep its state alive, and a chain of such states would
    # need a round for each. It belongs to an end component in any case.
    loops = staying_within(pairs, active, everyone)
    active &= ~loops
    incoming, budget = None, 0
    while active.any():
        components = strong_components(pairs, active)
        staying = staying_within(pairs, active, components.of_state)
        if np.array_equal(staying, active):
            return EndComponents(
                active | loops, components.order[components.starts[components.of_state]]
            )
        incoming = incoming or Incoming.of(pairs, staying)
        suspects = pairs.any_per_state(active & ~staying)
        active = staying
        # Looking for ever larger traps keeps the rounds few where components peel off one by one.
        seal_off(pairs, active, incoming, suspects, budget)
        budget = min(max(4 * budget, 16), int(pairs.n_transitions**0.5) + 16)
    return EndComponents(loops, everyone)
