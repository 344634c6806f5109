"""Read the transition table of a Gymnasium toy-text environment."""

from __future__ import annotations

from typing import Any

import numpy as np

from valuefn.core.arrays import Floats, as_floats, offsets
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.mdp.build.listed import END, Listing, stage_from_listing
from valuefn.mdp.build.names import Names
from valuefn.mdp.storage import Stage


def read_environment(env: Any) -> tuple[Stage, Names, Floats | None]:
    """Return the stage, its labels and the distribution of the first state."""
    world = getattr(env, "unwrapped", env)
    _require_whole_table(env, world)
    table = world.P
    names = Names(
        Labels.checked(None, len(table), "state"),
        Labels.checked(None, int(world.action_space.n), "action"),
        minimize=False,
    )
    n_states, n_actions = names.shape
    listed = [_outcomes(table, s, a, names) for s in range(n_states) for a in range(n_actions)]
    lengths = np.array([len(outcomes) for outcomes in listed])
    states, actions = np.divmod(np.arange(lengths.size), n_actions)
    chances, targets, rewards, ends = np.concatenate(listed).T.copy()
    next_states = targets.astype(np.intp)

    # Ending belongs to a transition. A state is terminal only if nothing more can happen in it.
    goes_on = np.repeat(states, lengths)[(ends == 0) | (rewards != 0)]
    terminal = np.bincount(goes_on, minlength=n_states) == 0
    terminal[states[lengths == 0]] = False
    next_states[(ends != 0) & ~terminal[next_states]] = END
    listing = Listing(states, actions, offsets(lengths), next_states, chances, rewards)
    start = getattr(world, "initial_state_distrib", None)
    return stage_from_listing(listing, terminal, names), names, start


def _outcomes(table: Any, state: int, action: int, names: Names) -> Floats:
    where = names.pair(state, action)
    try:
        outcomes = as_floats(table[state][action], name="it").reshape(-1, 4)
    except (LookupError, ValueError) as error:
        raise ModelError(
            f"P for {where} must list (probability, next_state, reward, terminated): {error!r}"
        ) from None
    for target in outcomes[:, 1]:
        if target not in names.states:
            raise ModelError(f"P for {where} leads to {target:g}, which is not a state.")
    return outcomes


def _require_whole_table(env: Any, world: Any) -> None:
    if not hasattr(world, "P"):
        raise ModelError(
            f"{type(world).__name__} has no transition table P. Pass an environment that has "
            "one, such as gymnasium.make('FrozenLake-v1')."
        )
    if getattr(world, "fickle_passenger", False):
        raise ModelError("Taxi's fickle_passenger is not in its table P, so P is not its model.")
    while env is not world:
        changing = {"ActionWrapper", "ObservationWrapper", "RewardWrapper"}
        if changing & {kind.__name__ for kind in type(env).__mro__}:
            raise ModelError(
                f"The wrapper {type(env).__name__} changes what the table P describes. "
                "Pass env.unwrapped to solve the environment without it."
            )
        env = env.env
