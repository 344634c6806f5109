"""Build a stage from a list of outcomes, as functions, tables and environments give them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import NO_FLOATS, Bools, Floats, Ints
from valuefn.core.sorting import counting_order
from valuefn.core.threads import split
from valuefn.mdp.build.names import Names
from valuefn.mdp.build.rows import RUN_WEIGHT, Outcomes
from valuefn.mdp.build.stage import Candidates, build_stage
from valuefn.mdp.storage import Stage

#: The target of an outcome that ends the episode in no named state.
END = -1


class Listing(NamedTuple):
    """Distinct pairs in any order, each with the outcomes ``starts[i]:starts[i + 1]``.

    Rewards are in the user's sense, per outcome or per pair.
    """

    states: Ints
    actions: Ints
    starts: Ints
    targets: Ints
    probabilities: Floats
    outcome_rewards: Floats | None = None
    pair_rewards: Floats | None = None


def renumber(listing: Listing, states: Ints, actions: Ints) -> Listing:
    """Give state ``s`` the number ``states[s]``, and likewise the actions."""
    return listing._replace(
        states=states[listing.states],
        actions=actions[listing.actions],
        targets=np.append(states, np.int32(END))[listing.targets],
    )


def stage_from_listing(listing: Listing, terminal: Bools, names: Names) -> Stage:
    targets = listing.targets.astype(np.uint32)
    if listing.targets.min(initial=0) == END:
        np.minimum(targets, terminal.size, out=targets)
        terminal = np.append(terminal, True)
    order, first = counting_order(listing.states, terminal.size)
    bounds = listing.starts.astype(np.uint32)
    starts, stops = bounds[:-1][order], bounds[1:][order]
    per_outcome, per_pair = listing.outcome_rewards, listing.pair_rewards

    def runs() -> Iterator[Outcomes]:
        rewards = NO_FLOATS if per_outcome is None else per_outcome
        for low, high in split(order.size, RUN_WEIGHT * targets.size, threads=1):
            yield Outcomes(
                starts[low:high], stops[low:high], targets, listing.probabilities, rewards
            )

    candidates = Candidates(
        first,
        listing.actions[order].astype(np.int32),
        None if per_pair is None else names.signed(per_pair[order]),
        None,
        runs(),
        targets.size,
    )
    return build_stage(candidates, terminal, names)
