"""Trials: walk down from the start to where the bounds matter, and back them up on the way home.

After heuristic search value iteration (Smith and Simmons, 2005).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from valuefn.core.arrays import Ints
from valuefn.core.jit import helper, kernel, larger, routine
from valuefn.core.sampling import uniform
from valuefn.pomdp.compact import keep_compact
from valuefn.pomdp.dynamics import Dynamics, branch
from valuefn.pomdp.search.beliefs import NEGLIGIBLE, entries, node_for
from valuefn.pomdp.search.lower import enlist, fill_vector, raise_lower
from valuefn.pomdp.search.scene import Scene, Walk
from valuefn.pomdp.search.store import (
    CHOICES,
    DEPTH,
    DRAWS,
    EDGES,
    RISING,
    TRIALS,
    VALUES,
    VECTORS,
    WORK,
    Lower,
    Records,
    Tree,
)
from valuefn.pomdp.search.upper import add_point, column_means, lower_upper

#: How a trial goes on: to the action and observation that hold up the upper bound; by that
#: action and a drawn observation; or by the present policy's action and a drawn observation.
HOPEFUL, DRAWN, ON_POLICY = range(3)

#: A trial keeps no gain so small that all like it could add up to less than this share of its aim.
_WORTHWHILE = 0.01


@kernel
def search(
    scene: Scene,
    limits: Ints,
    last_work: int,
    last_trial: int,
    style: int,
    ambition: float,
    goal: float,
    noise: float,
) -> bool:
    """Go on until the work or the trials run out, or the gap is ``goal``. False if room does.

    Args:
        ambition: The share of the gap at the start that a trial aims to leave.
        noise: An improvement that is too small to be worth keeping.
    """
    keep_compact()
    dynamics, tree, _, upper, walk, out, counts = scene
    while counts[WORK] < last_work:
        for count in range(limits.size):
            if counts[count] > limits[count]:
                return False
        depth = counts[DEPTH]
        if depth < 0:
            gap = 0.0
            for root in walk.roots:
                gap += root.chance * (tree.nodes[root.node].upper - tree.nodes[root.node].lower)
            if gap <= goal or counts[TRIALS] >= last_trial:
                break
            depth = counts[DEPTH] = counts[RISING] = 0
            walk.enough[0] = larger(ambition * gap, 0.9 * goal)
            chosen = _pick(walk.roots, tree.nodes, walk.enough[0], style, counts)
            walk.path[0] = walk.roots[max(chosen, 0)].node
        number, rising = walk.path[depth], counts[RISING] != 0
        node = tree.nodes[number]
        least = larger(noise, _WORTHWHILE * (1.0 - dynamics.discount) * walk.enough[depth])
        action = _update(number, rising, style, least, scene)
        if rising:
            counts[DEPTH] -= 1
            counts[TRIALS] += depth == 0
            continue
        choice, enough = tree.choices[node.choices + action], walk.enough[depth] / dynamics.discount
        edges = tree.edges[choice.first : choice.first + choice.count]
        chosen = _pick(edges, tree.nodes, enough, style, counts)
        closed = depth > 0 and node.upper - node.lower <= walk.enough[depth]
        if chosen < 0 or closed or depth + 1 == walk.path.size:
            counts[RISING] = 1
            continue
        edge = edges[chosen]
        if tree.nodes[edge.node].start < 0:
            states, weights = entries(tree, number)
            counts[WORK] += branch(dynamics, states, weights, action, NEGLIGIBLE, out)
            low, high = out.starts[edge.signal], out.stops[edge.signal]
            own, keep = int(np.int64(edge.node)), depth >= 0
            edge.node = node_for(
                out.states[low:high],
                out.weights[low:high],
                own,
                own,
                keep,
                tree,
                upper.dense,
                counts,
            )
        walk.path[depth + 1], walk.enough[depth + 1] = edge.node, enough
        counts[DEPTH] += 1
    return True


@helper
def _pick(edges: Records, nodes: Records, enough: float, style: int, counts: Ints) -> int:
    """Choose among the edges whose gap is more than enough; -1 if there is none."""
    keep_compact()
    chosen, most = -1, 0.0
    for k in range(edges.size):
        node = nodes[edges[k].node]
        excess = edges[k].chance * (node.upper - node.lower - enough)
        if style == HOPEFUL:
            if excess > most:
                chosen, most = k, excess
        elif excess > 0.0:
            most += excess
            counts[DRAWS] += 1
            if uniform(np.uint64(0), counts[DRAWS]) * most <= excess:
                chosen = k
    return chosen


@routine
def _update(
    number: int,
    rising: bool,
    style: int,
    noise: float,
    scene: Scene,
) -> int:
    """Back up a stored belief's upper bound, and its lower if ``rising``. Return where to go."""
    keep_compact()
    dynamics, tree, lower, upper, walk, _, counts = scene
    node, n_actions = tree.nodes[number], walk.done.size
    states, weights = entries(tree, number)
    block = walk.blocks[node.block]
    if node.choices < 0:
        node.choices = counts[CHOICES]
        counts[CHOICES] += n_actions
        column_means(states, weights, upper.informed, upper.sums)
        for action in range(n_actions):
            fresh = tree.choices[node.choices + action]
            fresh.upper, fresh.first = upper.sums[action], -1
    choices = tree.choices[node.choices : node.choices + n_actions]
    raise_lower(node, states, weights, lower, block, counts)
    for action in range(n_actions):
        walk.done[action] = 0
    usual = int(np.int64(lower.vectors[node.best].action))
    best, most, top = int(np.int64(-1)), node.lower + noise, 0
    while True:
        # Old bounds still hold, so only an action that could come first needs new ones.
        top, action = 0, -1
        for other in range(n_actions):
            if choices[other].upper > choices[top].upper:
                top = other
            hopeful = rising and not walk.done[other] and choices[other].upper > most
            if hopeful and (action < 0 or choices[other].upper > choices[action].upper):
                action = other
        both = True
        if style == ON_POLICY and not rising:
            action = -1 if walk.done[usual] else usual
        elif not walk.done[top]:
            action = top
        else:
            both = False
        if action < 0:
            break
        walk.done[action] = 1
        choice = choices[action]
        _refresh(number, action, both, scene)
        if choice.lower > most:
            best, most = action, choice.lower
    if choices[top].upper < node.upper - noise:
        node.upper = choices[top].upper
        add_point(number, tree, upper, block, counts)
    if rising and best >= 0:
        _add_vector(node, best, choices[best], dynamics, tree, lower, walk, counts)
    return usual if style == ON_POLICY else top


@routine
def _refresh(
    number: int,
    action: int,
    both: bool,
    scene: Scene,
) -> None:
    """Bring the lower bound of an action up to date, or ``both``."""
    keep_compact()
    dynamics, tree, lower, upper, walk, out, counts = scene
    choice = tree.choices[tree.nodes[number].choices + action]
    states, weights = entries(tree, number)
    branched = choice.first < 0
    for k in range(0 if branched else choice.count):
        branched |= tree.nodes[tree.edges[choice.first + k].node].start < 0
    if branched:
        counts[WORK] += branch(dynamics, states, weights, action, NEGLIGIBLE, out)
    if choice.first < 0:
        choice.first, choice.reward = counts[EDGES], 0.0
        for i in range(states.size):
            choice.reward += weights[i] * dynamics.rewards[states[i], action]
        for signal in range(dynamics.n_signals):
            low, high = out.starts[signal], out.stops[signal]
            if high > low:
                edge = tree.edges[counts[EDGES]]
                counts[EDGES] += 1
                edge.chance, edge.signal = out.chances[signal], signal
                home = int(np.int64(walk.following[tree.nodes[number].block, action, signal]))
                none, keep = int(np.int64(-1)), home < 0
                edge.node = node_for(
                    out.states[low:high],
                    out.weights[low:high],
                    home,
                    none,
                    keep,
                    tree,
                    upper.dense,
                    counts,
                )
        choice.count = counts[EDGES] - choice.first
    least = most = 0.0
    for edge in tree.edges[choice.first : choice.first + choice.count]:
        child = tree.nodes[edge.node]
        if child.start >= 0:
            states, weights = entries(tree, edge.node)
        else:
            low, high = out.starts[edge.signal], out.stops[edge.signal]
            states, weights = out.states[low:high], out.weights[low:high]
        raise_lower(child, states, weights, lower, walk.blocks[child.block], counts)
        least += edge.chance * child.lower
        if both:
            lower_upper(child, states, weights, tree, upper, walk.blocks[child.block], counts)
            most += edge.chance * child.upper
    counts[WORK] += 30 * choice.count + 30
    choice.lower = choice.reward + dynamics.discount * least
    most = choice.reward + dynamics.discount * most if both else math.inf
    if most < choice.upper:
        choice.upper = most


@helper
def _add_vector(
    node: Any,
    action: int,
    choice: Any,
    dynamics: Dynamics,
    tree: Tree,
    lower: Lower,
    walk: Walk,
    counts: Ints,
) -> None:
    keep_compact()
    number = counts[VECTORS]
    vector = lower.vectors[number]
    vector.start, vector.block, vector.action = counts[VALUES], node.block, action
    counts[VECTORS] += 1
    counts[VALUES] += walk.blocks[node.block].size
    # An observation that this belief rules out still needs a plan, for the beliefs that do not.
    for edge in tree.edges[choice.first : choice.first + choice.count]:
        lower.recent[node.block, action, edge.signal] = tree.nodes[edge.node].best
    for signal in range(dynamics.n_signals):
        lower.successors[number, signal] = lower.recent[node.block, action, signal]
    fill_vector(number, dynamics, lower, walk.blocks, walk.ahead, counts)
    walk.done[0] = number
    enlist(walk.done[:1], lower, walk.blocks, counts)
    node.lower, node.best = choice.lower, number
