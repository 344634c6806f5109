"""A rule of a few lines that stands in for an optimal policy."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from valuefn.analysis.drafting import Drafter
from valuefn.analysis.fields import Field, at_rest, shown, without_ends
from valuefn.analysis.rule import Rule
from valuefn.analysis.tree import require_sklearn
from valuefn.core.arrays import Floats, as_count, ranges, read_only
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.run import Run
from valuefn.mdp import distributions
from valuefn.mdp.build.names import call_on_state
from valuefn.mdp.evaluation import MDPEvaluation, evaluate_mdp
from valuefn.mdp.model import MDP
from valuefn.mdp.policies import PolicyTable
from valuefn.mdp.simulation import simulate_mdp
from valuefn.mdp.solution import MDPSolution

Features: TypeAlias = Mapping[str, Callable[[Any], Any] | ArrayLike]

_MOST_LEAVES = 256
# A larger model gets one draft. A smaller one gets more, each weighted by where the last went.
_LARGE, _DRAFTS = 100_000, 4
_SAMPLED_STEPS, _LONGEST_EPISODE = 2_000_000, 2000
_EVERYWHERE = 0.02  # the share of the weight that is spread over all states, visited or not


def explain(solution: MDPSolution, max_leaves: int = 8, features: Features | None = None) -> Rule:
    """Fit a small decision tree to an optimal policy, and find exactly what it loses.

    A state weighs by how often it is visited, times what a wrong choice there costs. The tree
    splits on the fields of tuple labels, on ``features``, and with a horizon on the ``step``.
    Where actions are numbers, a leaf may be a constant less a feature, as in "order up to",
    or a constant plus one.

    Args:
        solution: The solution of an `MDP`.
        max_leaves: The most lines that the rule may have.
        features: Further things to split on, by name: a function of a state's label, or an array.

    Examples:
        >>> import valuefn as vf
        >>> rule = explain(vf.solve(vf.gallery.replacement(50, 0.95)))
        >>> [clause.action for clause in rule.clauses], rule.loss <= rule.error_bound
        (['run', 'replace'], True)
    """
    if not isinstance(solution, MDPSolution) or isinstance(solution, MDPEvaluation):
        raise TypeError(
            "explain needs the optimal solution of a stored MDP with no limits, to measure the "
            f"rule's loss against, not a {type(solution).__name__}."
        )
    if as_count(max_leaves, name="max_leaves") > _MOST_LEAVES:
        raise ModelError(f"max_leaves can be {_MOST_LEAVES} at most, not {max_leaves}.")
    model = solution.model
    if model.horizon == 0:
        raise ModelError("With horizon=0 there is no decision to explain.")
    require_sklearn()
    drafter = Drafter(solution, _features(model, features or {}))
    rules: list[Rule] = []
    visits, latest, failure = _shares(solution._table), None, None
    is_large = solution.policy.size > _LARGE
    initial = solution if is_large and model.horizon is None else None
    for _ in range(1 if is_large else _DRAFTS):
        if latest is not None:  # a rule's loss is its regrets, summed over its own visits
            visits = (visits + _shares(latest)) / 2
        weights = (1 - _EVERYWHERE) * visits + _EVERYWHERE / visits.size
        clauses, policy = drafter.draft(weights, int(max_leaves))
        if any(np.array_equal(policy, rule.policy) for rule in rules):
            break
        try:
            own = evaluate_mdp(model, policy, "auto", initial, Run())
        except (ModelError, ConvergenceError) as fault:  # as for a rule with no one average
            failure, latest = (
                fault,
                PolicyTable(replace(model._problem, start=None), np.atleast_2d(policy)),
            )
            continue
        latest = own._table
        gap = 0.0 if own.value == solution.value else solution.value - own.value
        loss = max(model._problem.names.signed(gap), 0.0)
        error = max(solution.upper - solution.value, solution.value - solution.lower, 0.0)
        error = own.error_bound + (error if error < np.inf else solution.error_bound)
        labels = model.states, model.actions
        rules.append(Rule(clauses, *labels, read_only(policy), own, solution.value, loss, error))
        if loss <= error:
            break
    if not rules:
        raise ModelError(
            f"No rule with max_leaves={max_leaves} was found whose loss can be stated. Allow more. "
            f"For the last that was tried: {failure}"
        )
    return min(rules, key=lambda rule: (rule.loss, len(rule.clauses)))


def _shares(policy: PolicyTable) -> Floats:
    """Return the share of the decisions that each row has. It need only be rough."""
    criterion = policy.problem.criterion
    if criterion.horizon is None and policy.problem.n_states > _LARGE:
        visits = _sampled_visits(policy)
    elif criterion.average:
        visits = distributions.stationary(policy)
    else:
        visits = distributions.occupancy(policy).ravel()
    endless = np.isinf(visits)
    visits[endless] = max(visits[~endless].max(initial=0), 1.0)
    return visits / (float(visits.sum()) or 1.0)


def _sampled_visits(policy: PolicyTable) -> Floats:
    """Solving for a large model's occupancy takes longer than solving the model."""
    discount = policy.problem.criterion.discount
    steps = int(min(4 / max(1 - discount, 1e-9), _LONGEST_EPISODE))
    data = simulate_mdp(policy, _SAMPLED_STEPS // steps, steps, 0, Run())
    ages = ranges(np.zeros_like(data.lengths), data.lengths)
    weights = (discount ** np.arange(steps))[ages]
    return np.bincount(data.states, weights, policy.problem.n_states).astype(np.float64)


def _features(model: MDP, derived: Features) -> list[Field]:
    """The caller's come first, so that they win where they say the same as a field."""
    if not isinstance(derived, Mapping):
        raise TypeError('features must be a dict of names and functions, such as {"stock": sum}.')
    (states, fields), found = without_ends(model.states, at_rest(model)), []
    for name, feature in derived.items():
        column: Any = feature
        if callable(feature):
            column = [call_on_state(feature, state, name=f"Feature {name!r}") for state in states]
        try:
            if len(column) != len(states):
                raise TypeError(f"it has {len(column)} entries for {len(states)} states")
            found.append(Field.of(shown(name), column))
        except TypeError as error:
            raise ModelError(f"Feature {name!r} needs one value per state: {error}.") from None
    names = {field.name for field in found}
    for own in fields:
        repeats = any(
            own.categories == each.categories and np.array_equal(own.numbers, each.numbers)
            for each in found[: len(derived)]
        )
        if not repeats:
            found.append(own._replace(name=own.name + "_" * (own.name in names)))
    return found
