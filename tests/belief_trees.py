"""Small random POMDPs, and their values by plain recursion over histories."""

import numpy as np

import valuefn as vf


def random_arrays(seed, n_states=None):
    random = np.random.default_rng(seed)
    size, n_actions, n_signals = random.integers([2, 2, 1], [6, 4, 4])
    size = n_states or size

    def rows(width):
        weights = random.random((n_actions, size, width)) * (
            random.random((n_actions, size, width)) < 0.6
        )
        weights[..., 0] += weights.sum(axis=2) == 0
        return weights / weights.sum(axis=2, keepdims=True)

    return (
        rows(size),
        rows(n_signals),
        random.normal(size=(size, n_actions)),
        random.dirichlet(np.ones(size)),
    )


def random_model(seed, **criterion):
    moves, sensor, rewards, start = random_arrays(seed)
    return vf.POMDP(list(moves), sensor, rewards, start=start, **criterion)


def tree_value(arrays, discount, steps, act=None, belief=None, t=0):
    """The best expected total over ``steps`` decisions, or that of ``act(belief, t)``."""
    moves, sensor, rewards, start = arrays
    belief = start if belief is None else belief
    if t == steps:
        return 0.0
    values = []
    for action in range(len(moves)) if act is None else [act(belief, t)]:
        joint = (belief @ moves[action])[:, None] * sensor[action]
        ahead = sum(
            chance * tree_value(arrays, discount, steps, act, column / chance, t + 1)
            for column, chance in zip(joint.T, joint.sum(axis=0), strict=True)
            if chance > 0
        )
        values.append(belief @ rewards[:, action] + discount * ahead)
    return max(values)


def graph_value(model, graph):
    """Solve the chain of nodes and states directly."""
    size, count = model.n_states, len(graph)
    moves = model.transitions.toarray().reshape(size, -1, size)
    sensor = [matrix.toarray() for matrix in model.sensor]
    chain = np.zeros((count, size, count, size))
    for node, action in enumerate(graph.actions):
        for signal, after in enumerate(graph.successors[node]):
            chain[node, :, after] += moves[:, action] * sensor[action][:, signal]
    system = np.eye(count * size) - model.discount * chain.reshape(count * size, -1)
    values = np.linalg.solve(system, model.rewards.T[graph.actions].ravel())
    return values.reshape(count, size)[graph.start] @ model.start
