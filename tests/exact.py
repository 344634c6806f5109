"""Small MDPs solved in rational arithmetic, sharing no code with the library."""

from fractions import Fraction

import numpy as np

METHODS = [
    "auto",
    "value_iteration",
    "policy_iteration",
    "modified_policy_iteration",
    "linear_program",
]


def random_arrays(seed, n_states=None, n_actions=None):
    """Transitions (S, A, S) and rewards (S, A), with sparse rows, ties and forbidden pairs."""
    rng = np.random.default_rng(seed)
    n_states, n_actions = n_states or rng.integers(1, 7), n_actions or rng.integers(1, 4)
    shape = n_states, n_actions, n_states
    weights = rng.random(shape) * (rng.random(shape) < rng.choice([0.15, 0.5, 1.0]))
    states, actions = np.indices(shape[:2])
    weights[states, actions, rng.integers(n_states, size=shape[:2])] += 0.1
    rewards = rng.normal(size=shape[:2]) + rng.choice([0, 2, -2])
    if seed % 3 == 0:
        rewards = rewards.round()
    forbidden = rng.random(shape[:2]) < 0.2
    forbidden[np.arange(n_states), rng.integers(n_actions, size=n_states)] = False
    return weights / weights.sum(axis=2, keepdims=True), np.where(forbidden, -np.inf, rewards)


def rational(transitions, rewards, terminal=()):
    """For each state, {action: (reward, row divided by its exact sum)}."""

    def pair(state, action):
        row = [Fraction(p) for p in transitions[state, action]]
        return Fraction(rewards[state, action]), [p / sum(row) for p in row]

    ended = Fraction(0), [Fraction(0)] * len(rewards)
    return [
        {
            action: ended if state in terminal else pair(state, action)
            for action in range(rewards.shape[1])
            if np.isfinite(rewards[state, action]) or state in terminal
        }
        for state in range(len(rewards))
    ]


def solve_linear(matrix, right):
    rows = [[*row, entry] for row, entry in zip(matrix, right, strict=True)]
    for i in range(len(rows)):
        pivot = next(j for j in range(i, len(rows)) if rows[j][i])
        rows[i], rows[pivot] = rows[pivot], rows[i]
        rows[i] = [x / rows[i][i] for x in rows[i]]
        for j in range(len(rows)):
            if j != i and rows[j][i]:
                rows[j] = [x - rows[j][i] * y for x, y in zip(rows[j], rows[i], strict=True)]
    return [row[-1] for row in rows]


def mix(pairs, choice):
    """The reward and row of an action, or of a vector of probabilities."""
    if np.ndim(choice) == 0:
        return pairs[choice]
    weights = {action: Fraction(p) for action, p in enumerate(choice) if p}
    total, size = sum(weights.values()), len(next(iter(pairs.values()))[1])
    reward = sum(w * pairs[a][0] for a, w in weights.items()) / total
    return reward, [
        sum(w * pairs[a][1][j] for a, w in weights.items()) / total for j in range(size)
    ]


def worth(pair, discount, values):
    return pair[0] + Fraction(discount) * sum(p * v for p, v in zip(pair[1], values, strict=True))


def policy_values(model, discount, policy):
    chosen = [mix(pairs, choice) for pairs, choice in zip(model, policy, strict=True)]
    matrix = [
        [(i == j) - Fraction(discount) * p for j, p in enumerate(row)]
        for i, (_, row) in enumerate(chosen)
    ]
    return solve_linear(matrix, [reward for reward, _ in chosen])


def optimal_values(model, discount):
    policy = [next(iter(pairs)) for pairs in model]
    while True:
        values = policy_values(model, discount, policy)
        better = [
            max(
                pairs,
                key=lambda a, pairs=pairs, kept=kept: (
                    worth(pairs[a], discount, values),
                    a == kept,
                ),
            )
            for pairs, kept in zip(model, policy, strict=True)
        ]
        if better == policy:
            return values
        policy = better


def horizon_values(stages, discount, final, policy=None):
    """Values for steps 0..N: the best, or those of a policy given by step."""
    values = [[Fraction(v) for v in final]]
    for step in reversed(range(len(stages))):
        options = [
            pairs.values() if policy is None else [mix(pairs, policy[step][state])]
            for state, pairs in enumerate(stages[step])
        ]
        values.insert(0, [max(worth(p, discount, values[0]) for p in pairs) for pairs in options])
    return values


def assert_bounds_hold(solution, truth, achieved=None):
    """``truth`` is optimal, or the evaluated policy's; ``achieved`` is the returned policy's."""
    truth = np.array(truth, dtype=object)
    computed = np.vectorize(Fraction, otypes=[object])(solution.values)
    assert abs(computed - truth).max() <= Fraction(solution.error_bound)
    start = [Fraction(p) for p in solution.model.start]
    value = np.dot(start, truth.reshape(-1, len(start))[0]) / sum(start)
    assert Fraction(solution.lower) <= value <= Fraction(solution.upper)
    if achieved is not None:
        shortfall = abs(truth - np.array(achieved, dtype=object)).max()
        assert shortfall <= Fraction(solution.policy_loss_bound)


def _long_run(model, policy):
    """Return the policy's rewards and rows, who reaches whom, and each state's exact gain."""
    rewards, rows = zip(*map(mix, model, policy), strict=True)
    size = len(rows)
    reaches = np.linalg.matrix_power(np.eye(size) + (np.array(rows) > 0), size) > 0
    recurrent = [bool((reaches[:, i] >= reaches[i]).all()) for i in range(size)]
    # The unknowns are the gains, then relative values that are 0 in each class's first state.
    matrix, right = [], []
    for i, row in enumerate(rows):
        stays = [(i == j) - p for j, p in enumerate(row)]
        unit, zeros = [Fraction(i == j) for j in range(size)], [Fraction(0)] * size
        is_first = recurrent[i] and reaches[i].argmax() == i and any(row)
        matrix += [zeros + unit if is_first else stays + zeros, unit + stays]
        right += [Fraction(0), rewards[i]]
    return rewards, rows, reaches, recurrent, solve_linear(matrix, right)[:size]


def policy_gains(model, policy):
    return _long_run(model, policy)[-1]


def policy_totals(model, policy):
    """Exact totals: infinite where a class that is reached gains or loses, NaN if undefined."""
    rewards, rows, reaches, recurrent, gains = _long_run(model, policy)
    matrix = [
        [Fraction(i == j) - p * (not recurrent[i]) for j, p in enumerate(row)]
        for i, row in enumerate(rows)
    ]
    totals = solve_linear(
        matrix, [r * (not closed) for r, closed in zip(rewards, recurrent, strict=True)]
    )
    for i, j in np.argwhere(reaches):
        if recurrent[j] and rewards[j]:
            totals[i] = totals[i] + (float(np.sign(gains[j])) or np.nan) * np.inf
    return totals
