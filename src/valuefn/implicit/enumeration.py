"""Turn functions into a stored model by finding the states that can be reached."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numba.core.errors import NumbaError
from numba.extending import is_jitted

from valuefn.core.arrays import Bools
from valuefn.core.labels import sort_labels
from valuefn.implicit.compiled import CompiledExplorer
from valuefn.implicit.interpreted import PythonExplorer
from valuefn.implicit.jitting import NeedsPythonError, has_integer_states
from valuefn.implicit.rules import Explorer, Limits, Rules
from valuefn.mdp.build.listed import Listing, renumber, stage_from_listing
from valuefn.mdp.build.names import Names
from valuefn.mdp.storage import Stage

_Result = TypeVar("_Result")
_ADVICE = ", or use valuefn.ImplicitMDP, which stores no transitions"
# In Python and compiled. A search without end takes some seconds to reach either.
_LIMITS = Limits(2_000_000, 30_000_000, _ADVICE), Limits(10_000_000, 300_000_000, _ADVICE)


def compiled_if_possible(rules: Rules, job: Callable[[bool], _Result]) -> _Result:
    """Return ``job(compiled=True)`` if the functions allow it, and else do it in Python."""
    if is_jitted(rules.outcomes) and has_integer_states(rules):
        try:
            return job(True)
        except (NumbaError, NeedsPythonError) as error:
            cause = error.__cause__ or error
            warnings.warn(f"The model runs in Python, which is slower: {cause}", stacklevel=5)
    return job(False)


def explorer_of(rules: Rules, limits: Limits, compiled: bool) -> CompiledExplorer | PythonExplorer:
    return CompiledExplorer(rules, limits) if compiled else PythonExplorer(rules, limits)


def enumerate_model(
    outcomes: Any,
    actions: Any,
    start: Any,
    terminal: Any,
    minimize: bool,
    max_states: int | None,
    max_transitions: int | None,
) -> tuple[Stage, Names, dict[Any, float]]:
    """Return the stage, its labels and the distribution of the first state."""
    rules, chances = Rules.checked(outcomes, actions, start, terminal, minimize)
    limits = [default.changed(max_states, max_transitions) for default in _LIMITS]
    return *enumerate_rules(rules, limits), chances


def enumerate_rules(rules: Rules, limits: Sequence[Limits] = _LIMITS) -> tuple[Stage, Names]:
    """``limits`` holds those for Python and for compiled functions."""

    def search(compiled: bool) -> tuple[Explorer, Listing, Bools]:
        explorer = explorer_of(rules, limits[compiled], compiled)
        return explorer, *explorer.visit_all()

    explorer, listing, terminal = compiled_if_possible(rules, search)
    states, order = explorer.sorted_labels(np.arange(explorer.n_found))
    numbers = np.empty(order.size, np.int32)
    numbers[order] = np.arange(order.size)
    # Even where every state is terminal or at fault, arrays need a column.
    actions, action_numbers = sort_labels(explorer.action_labels() or [None], "action")
    names = Names(states, actions, rules.forbidding > 0)
    listing = renumber(listing, numbers, action_numbers)
    return stage_from_listing(listing, terminal[order], names), names
