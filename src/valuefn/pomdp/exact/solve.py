"""Exact value iteration, over a horizon or until it settles."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.run import Run
from valuefn.pomdp import informed
from valuefn.pomdp.bounds import Bounds
from valuefn.pomdp.exact.backup import Backer, Layer, OutOfMeans
from valuefn.pomdp.graph import PolicyGraph, graph_values
from valuefn.pomdp.model import POMDP
from valuefn.pomdp.sampled import extend
from valuefn.pomdp.solution import POMDPSolution
from valuefn.pomdp.vectors import Vectors

EXACT_GAP = 1e-8
#: With a horizon, the share of the time after which sampled backups take over.
_EXACT_SHARE = 0.7
#: Limits on the effort to close the vectors into a graph.
_MOST_MATCHED, _MOST_SWEEPS = 2e7, 200


def _slack(model: POMDP) -> float:
    """A backup adds up one term per observation, and each pruning measures a mixture."""
    n_terms = model._dynamics.n_terms() + _prunings(model) * (model.n_states + 3)
    return informed.rounding(model, n_terms)


def _noise(bounds: Bounds) -> float:
    """A difference between two vectors that rounding alone can explain."""
    return bounds.slack / (bounds.model._duration() + 1) / _prunings(bounds.model)


def solve_horizon(model: POMDP, method: str, run: Run, most_bytes: float) -> POMDPSolution:
    """Back up exactly for as long as the means last, and at sampled beliefs for the rest."""
    horizon, bounds = model.horizon or 0, Bounds(model, run, _slack(model), EXACT_GAP)
    exact = Run(time_limit=max(_EXACT_SHARE * run.time_limit - run.seconds, 0.0), threads=1)
    backer, old = Backer(model, exact, most_bytes), np.zeros((1, model.n_states))
    steps: list[tuple[Floats, Ints]] = []
    loss, held = 0.0, 0
    margin = max(_noise(bounds), bounds.tolerance(0.0) / _prunings(model) / max(horizon, 1) / 10)
    with contextlib.suppress(OutOfMeans):
        while method == "exact" and len(steps) < min(horizon, run.max_iter):
            if exact.out_of_time() or 4 * held > most_bytes:
                break
            layer = backer.thinned(backer.back_up(old, margin), margin)
            old, loss = layer.vectors, model.discount * loss + layer.loss
            steps.append((old, layer.actions))
            run.iterations, held = len(steps), held + old.nbytes
            run.report(np.inf, len(steps) / horizon)
    del backer
    if len(steps) < horizon:
        method = "point_based"
        steps, upper = extend(model, steps, bounds, most_bytes)
    vectors = Vectors.whole(model.n_states, steps[::-1])
    lower = vectors.from_start(model._roots) if horizon else 0.0
    bounds.note(lower, lower + loss if method == "exact" or not horizon else upper)
    return bounds.result(POMDPSolution, method, None, vectors, bounds.slack)


def _prunings(model: POMDP) -> int:
    return 2 * model.n_observations + 2


def solve_discounted(
    model: POMDP, initial: POMDPSolution | None, run: Run, most_bytes: float
) -> POMDPSolution:
    bounds, discount = Bounds(model, run, _slack(model), EXACT_GAP), model.discount
    duration, backer = model._duration(), Backer(model, run, most_bytes)

    def late() -> bool:
        return run.seconds >= 0.2 * run.time_limit

    def first_bound(kind: int) -> Floats:
        def accuracy(table: Floats) -> float:
            return 1e-3 * abs(informed.from_start(model, table))

        return informed.fixed_point(model._dynamics, kind, accuracy, late, 1e7, run.threads)

    vectors = np.ascontiguousarray(first_bound(informed.BLIND).T)
    actions = np.arange(model.n_actions, dtype=np.int32)
    layer = Layer(vectors, actions, np.repeat(actions[:, None], model.n_observations, axis=1), 0.0)
    best, old, shortfall = layer, vectors, 0.0
    hope = informed.from_start(model, first_bound(informed.INFORMED))
    bounds.note(informed.from_start(model, vectors.T), hope)
    if initial is not None:
        vectors = initial._vectors.dense(0)
    spread = bounds.gap / duration
    with contextlib.suppress(OutOfMeans):
        while not (bounds.gap <= bounds.tolerance() / 2 or run.at_limit()):
            # While the values still move, vectors that matter less than that are not worth keeping.
            allowed = max(spread / 2, bounds.tolerance() / 8) / duration
            margin = max(allowed / _prunings(model), _noise(bounds))
            layer = backer.thinned(backer.back_up(vectors, margin), margin)
            rise = float(backer.rises(layer.vectors, vectors).max())
            fall = float(backer.rises(vectors, layer.vectors).max())
            value, spread = informed.from_start(model, layer.vectors.T), min(spread, rise + fall)
            run.iterations += 1
            lower = value - discount * fall * duration
            if lower - bounds.slack >= bounds.lower - bounds.tolerance() / 8:
                best, old, shortfall = layer, vectors, discount * fall * duration
            else:
                lower = bounds.lower + bounds.slack
            bounds.note(lower, value + (discount * rise + layer.loss) * duration)
            vectors = layer.vectors
    if bounds.closed:
        with contextlib.suppress(OutOfMeans):
            if closed := _closed_graph(backer, best, old, bounds):
                graph, values = closed
                held = Vectors.whole(model.n_states, [(values - bounds.slack, graph.actions)])
                bounds.note(held.from_start(model._roots) + bounds.slack, bounds.upper)
                return bounds.result(POMDPSolution, "exact", graph, held, 0.0)
    held = Vectors.whole(model.n_states, [(best.vectors - shortfall - bounds.slack, best.actions)])
    return bounds.result(POMDPSolution, "exact", None, held, 0.0)


def _closed_graph(
    backer: Backer, layer: Layer, old: Floats, bounds: Bounds
) -> tuple[PolicyGraph, Floats] | None:
    """Return the smallest graph found that is as good as the layer at every belief, if any is.

    Vectors that are still settling come in near twins, so wide margins are tried first.
    """
    model, allowed = bounds.model, (bounds.tolerance() - bounds.gap) / 2
    if old.size * len(layer.vectors) > _MOST_MATCHED:
        return None
    for margin in 100 * allowed, allowed, 0.0:
        thin, sweeps = backer.thinned(layer, margin), iter(range(_MOST_SWEEPS))
        graph = _graph(model, thin, old)

        def enough(_: Floats, spread: float, sweeps: Iterator[int] = sweeps) -> bool:
            return spread <= allowed or next(sweeps, None) is None or bounds.run.out_of_time()

        values = graph_values(model, graph, enough, thin.vectors)[0]
        proved = informed.from_start(model, values.T) - bounds.slack
        everywhere = backer.rises(layer.vectors, values).max() <= 4 * bounds.tolerance()
        if everywhere and bounds.upper - proved <= 0.99 * bounds.tolerance():
            return graph, values
    return None


def _graph(model: POMDP, layer: Layer, old: Floats) -> PolicyGraph:
    """Send each plan on to the layer's vector that falls least short of its old successor."""
    nearest = np.array([*((row - layer.vectors).max(axis=1).argmin() for row in old), -1])
    start = tuple(int((layer.vectors[:, s] @ w).argmax()) for s, w in model._roots[1])
    return PolicyGraph(layer.actions, nearest[layer.successors], start if start[1:] else start[0])
