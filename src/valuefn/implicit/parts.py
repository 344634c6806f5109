"""Store the outcomes of some states of an `ImplicitMDP`, or of all if they are few."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.extending import is_jitted

from valuefn.core.arrays import Bools, Floats, Ints, as_floats
from valuefn.core.errors import ModelError
from valuefn.core.labels import IntegerTuples, Labels, sort_labels
from valuefn.implicit.enumeration import compiled_if_possible, enumerate_rules, explorer_of
from valuefn.implicit.faults import is_terminal, retrace
from valuefn.implicit.grid import OUTSIDE, Box, place_of
from valuefn.implicit.model import ImplicitMDP
from valuefn.implicit.rules import Explorer, Limits, TooLargeError
from valuefn.mdp.build.listed import Listing, renumber, stage_from_listing
from valuefn.mdp.build.names import Names, call_on_state, state_values
from valuefn.mdp.model import MDP
from valuefn.mdp.problem import Problem
from valuefn.mdp.storage import Stage

# In Python and compiled: what takes about a second to list, and 200 MB at most to hold.
_SMALL = Limits(50_000, 1_000_000), Limits(200_000, 10_000_000)
_PART = Limits(20_000_000, 100_000_000)
_WALK_DEPTH = 100
_STORED: weakref.WeakKeyDictionary[ImplicitMDP, MDP | None] = weakref.WeakKeyDictionary()


class Part(NamedTuple):
    """The ``listed`` states have their pairs in ``stage``. Those that they lead to have none."""

    stage: Stage
    names: Names
    listed: Bools


def stored_if_small(model: ImplicitMDP) -> MDP | None:
    """Return the `MDP` of all states of ``shape``, or of those reached if there is no shape."""
    if model not in _STORED:
        try:
            _STORED[model] = _store(model)
        except TooLargeError:
            _STORED[model] = None
    return _STORED[model]


def _store(model: ImplicitMDP) -> MDP | None:
    limits = _SMALL[is_jitted(model._rules.outcomes)]
    if model.n_states is None:
        stage, names = enumerate_rules(model._rules, _SMALL)
    elif model.n_states <= limits.states:
        stage, names, _ = list_part(model, model.states[:], limits=limits)
        names = names._replace(states=model.states)
    else:
        return None
    final = None
    if model._final_values is not None:
        final = final_values_of(model, names.states)
        final[stage.pairs.terminal[: final.size]] = 0.0
    return MDP._of(Problem.checked((stage,), names, model._criterion, model._start, final))


def list_part(
    model: ImplicitMDP,
    chosen: Sequence[Any],
    walked: int = 0,
    rng: np.random.Generator | None = None,
    limits: Limits = _PART,
) -> Part:
    """List the ``chosen`` states, and about ``walked`` more that lie on paths from the start."""
    known = dict.fromkeys(chosen)
    n_chosen = len(known)
    known |= dict.fromkeys(model._rules.starts)
    roots = np.array([k for k, state in enumerate(known) if state in model._start], np.int32)

    def job(compiled: bool) -> tuple[Explorer, Ints, Listing, Bools]:
        rules = dataclasses.replace(model._prepared(compiled), starts=tuple(known))
        explorer = explorer_of(rules, limits, compiled)
        numbers = np.arange(n_chosen, dtype=np.int32)
        if walked and rng is not None:
            numbers = np.union1d(numbers, _walk(model, explorer, roots, walked, rng))
        return explorer, numbers, *explorer.visit(numbers)

    given = dataclasses.replace(model._rules, starts=tuple(known))
    explorer, numbers, listing, ended = compiled_if_possible(given, job)
    _require_inside(model, explorer, listing)
    states, order = explorer.sorted_labels(np.arange(explorer.n_found))
    actions, action_numbers = sort_labels(explorer.action_labels() or [None], "action")
    names, listed = Names(states, actions, model.minimize), np.zeros(order.size, np.bool_)
    listed[numbers[~ended]] = True
    listing = renumber(listing, np.argsort(order).astype(np.int32), action_numbers)
    return Part(stage_from_listing(listing, ~listed[order], names), names, listed[order])


def _walk(
    model: ImplicitMDP, explorer: Explorer, roots: Ints, count: int, rng: np.random.Generator
) -> Ints:
    """Move a beam of states outwards, to new states that are drawn from those they lead to."""
    width = max(count // _WALK_DEPTH, 1)
    beam = rng.permutation(roots)[: max(count // 2, 1)]
    seen, waiting = set(beam.tolist()), list[int]()
    while beam.size and len(seen) < count:
        listing, _ = explorer.visit(beam)
        _require_inside(model, explorer, listing)
        reached = rng.permutation(_reached(explorer, listing)).tolist()
        waiting += [state for state in reached if state not in seen][: 4 * width]
        taken: list[int] = []
        while waiting and len(taken) < width:
            if (state := waiting.pop()) not in seen:
                seen.add(state)
                taken.append(state)
        beam = np.array(taken, np.int32)
    return np.array(sorted(seen), np.int32)


def _reached(explorer: Explorer, listing: Listing) -> Ints:
    is_reached = np.zeros(explorer.n_found + 1, np.bool_)  # the last is for the end
    is_reached[listing.targets] = True
    return np.flatnonzero(is_reached[:-1])


def _require_inside(model: ImplicitMDP, explorer: Explorer, listing: Listing) -> None:
    if model.shape is None:
        return
    reached = _reached(explorer, listing)
    labels, order = explorer.sorted_labels(reached)
    if isinstance(labels.backing, IntegerTuples):
        fields = labels.backing.fields
        outside = ((fields < 0) | (fields >= model.shape)).any(axis=1)
    else:
        outside = np.array([state not in model.states for state in labels], np.bool_)
    for target in reached[order[outside]][:1]:
        pair = np.searchsorted(listing.starts, (listing.targets == target).argmax(), "right") - 1
        retrace(model._rules, explorer.label(int(listing.states[pair])))


def grid_sample(model: ImplicitMDP, count: int, rng: np.random.Generator) -> list[Any]:
    """Return states that are spread evenly over ``shape``, its first and last among them."""
    if model.shape is None:
        return []
    fields = rng.integers(model.shape, size=(max(count, 2), len(model.shape)))
    fields[0], fields[1] = 0, np.subtract(model.shape, 1)
    return list(IntegerTuples(fields, model._rules.starts[0]))


def grid_numbers(model: ImplicitMDP, states: Sequence[Any]) -> Ints:
    """Return the place of each state in ``shape``."""
    if model.shape is None:
        raise ModelError("An array by state needs a model with shape=. Give a function instead.")
    backing = getattr(states, "backing", states)
    if isinstance(backing, Box):
        return np.arange(len(backing))
    if isinstance(backing, IntegerTuples):
        return np.asarray(np.ravel_multi_index(tuple(backing.fields.T), model.shape))
    numbers = np.array([place_of(state, model.shape) for state in states], np.int64)
    for place in np.flatnonzero(numbers == OUTSIDE)[:1]:
        raise ModelError(f"The state {states[place]!r} is outside shape {model.shape}.")
    return numbers


def numbers_by_state(model: ImplicitMDP, given: Any, states: Labels, name: str) -> Floats:
    """Read a function, a dict or an array over ``shape``, for these states alone."""
    if isinstance(given, Mapping) or callable(given):
        function = (
            (lambda state: given.get(state, 0.0))
            if isinstance(given, Mapping)
            else getattr(given, "py_func", given)
        )
        found = [call_on_state(function, state, name=name) for state in states]
        return state_values(found, states, name=name)
    array, numbers = as_floats(given, name=name), grid_numbers(model, states)
    if array.shape not in ((model.n_states,), model.shape):
        raise ModelError(f"{name} has shape {array.shape}, but the states have {model.shape}.")
    return state_values(array.ravel()[numbers], states, name=name)


def final_values_of(model: ImplicitMDP, states: Labels) -> Floats:
    """Return what these states are worth at the horizon, in the model's own sense."""
    if model._final_values is None:
        return np.zeros(len(states))
    return numbers_by_state(model, model._final_values, states, "final_values")


def ends_among(model: ImplicitMDP, states: Sequence[Any]) -> Bools:
    rules = model._rules.uncompiled()
    if not rules.terminal:
        return np.zeros(len(states), np.bool_)
    return np.array([is_terminal(rules, state) for state in states], np.bool_)
