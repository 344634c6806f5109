"""Slow, plain answers that share no code with the library."""

from fractions import Fraction

import numpy as np

import valuefn as vf

exact = np.vectorize(Fraction, otypes=[object])


def covariance(rng, n, steps=None, rank=None):
    root = rng.normal(size=(*([steps] if steps else []), n, 2 * n if rank is None else rank))
    return root @ root.mT / n


def random_system(rng, n, m, p, steps=None, radius=0.9):
    lead = (steps,) if steps else ()
    return vf.LinearSystem(
        rng.normal(size=(*lead, n, n)) * radius / np.sqrt(n),
        rng.normal(size=(*lead, n, m)),
        rng.normal(size=(*lead, p, n)),
        offset=rng.normal(size=(*lead, n)),
        process_noise=covariance(rng, n, steps),
        observation_noise=covariance(rng, p, steps),
        initial_mean=rng.normal(size=n),
        initial_cov=covariance(rng, n),
    )


def random_model(rng, n, m, horizon=None, varying=False, kind=vf.LQR, discount=1.0):
    steps = horizon if varying else None
    joint = covariance(rng, n + m, steps)
    return kind(
        random_system(rng, n, m, 2, steps),
        state_cost=joint[..., :n, :n],
        action_cost=joint[..., n:, n:],
        cross_cost=joint[..., :n, n:],
        final_cost=covariance(rng, n) if horizon else None,
        horizon=horizon,
        discount=discount,
        target=rng.normal(size=(horizon + 1, n) if varying else n),
        target_action=rng.normal(size=(horizon, m) if varying else m),
    )


def in_units(system, x, u, y):
    """The same system, with each state, action and sensor multiplied by its own number."""
    return vf.LinearSystem(
        system.A * np.outer(x, 1 / x),
        system.B * np.outer(x, 1 / u),
        system.C * np.outer(y, 1 / x),
        offset=system.offset * x,
        process_noise=system.process_noise * np.outer(x, x),
        observation_noise=system.observation_noise * np.outer(y, y),
        initial_mean=system.initial_mean * x,
        initial_cov=system.initial_cov * np.outer(x, x),
    )


def step(array, t, rank=2):
    return array if array.ndim == rank else array[min(t, len(array) - 1)]


def solve(matrix, right):
    """Gauss and Jordan, for floats or fractions. Returns the solution and the pivots."""
    wide, pivots = np.hstack([matrix, right]), []
    for i in range(len(wide)):
        pivots.append(wide[i, i])
        wide[i] = wide[i] / wide[i, i]
        others = np.arange(len(wide)) != i
        wide[others] -= np.outer(wide[others, i], wide[i])
    return wide[:, len(wide) :], pivots


def joint_gaussian(system, observations, actions=None, number=np.asarray):
    """Smoothed means, covariances and log-likelihood, by conditioning all states at once."""
    steps, n, p = len(observations), system.n_states, system.n_observations
    mean, cov = number(np.zeros(steps * n)), number(np.zeros((steps * n, steps * n)))
    C, V = number(np.zeros((steps * p, steps * n))), number(np.zeros((steps * p, steps * p)))
    mean[:n], cov[:n, :n] = number(system.initial_mean), number(system.initial_cov)
    for t in range(steps):
        now, seen = slice(t * n, t * n + n), slice(t * p, t * p + p)
        C[seen, now], V[seen, seen] = (
            number(step(system.C, t)),
            number(step(system.observation_noise, t)),
        )
        if t + 1 < steps:
            A, after = number(step(system.A, t)), slice(t * n + n, t * n + 2 * n)
            push = 0 if actions is None else step(system.B, t) @ actions[t]
            mean[after] = A @ mean[now] + number(step(system.offset, t, 1) + push)
            cov[after] = A @ cov[now]
            cov[:, after] = cov[:, now] @ A.T
            cov[after, after] += number(step(system.process_noise, t))
    kept = ~np.isnan(np.ravel(observations))
    C, V = C[kept], V[np.ix_(kept, kept)]
    miss, overlap = number(np.ravel(observations)[kept]) - C @ mean, C @ cov
    solved, pivots = solve(overlap @ C.T + V, np.column_stack([miss, overlap]))
    mean, cov = mean + overlap.T @ solved[:, 0], cov - overlap.T @ solved[:, 1:]
    likelihood = (
        -(float(miss @ solved[:, 0]) + np.log(2 * np.pi * np.array(pivots, float)).sum()) / 2
    )
    blocks = np.einsum("titj->tij", cov.astype(float).reshape(steps, n, steps, n))
    return mean.astype(float).reshape(steps, n), blocks, likelihood


def best_plan(model, start):
    """The best actions and their cost with no noise, as one quadratic programme."""
    system, steps, m = model.system, model.horizon, model.system.n_actions
    eye = np.eye(steps * m + 1)
    x, one, total = np.outer(start, eye[-1]), eye[-1], 0 * eye
    for t in range(steps):
        u = eye[t * m : t * m + m]
        z, v = (
            x - np.outer(step(model.target, t, 1), one),
            u - np.outer(step(model.target_action, t, 1), one),
        )
        cross = z.T @ step(model.cross_cost, t) @ v
        cost = z.T @ step(model.state_cost, t) @ z + v.T @ step(model.action_cost, t) @ v
        total += model.discount**t * (cost + cross + cross.T)
        x = step(system.A, t) @ x + step(system.B, t) @ u + np.outer(step(system.offset, t, 1), one)
    z = x - np.outer(step(model.target, steps, 1), one)
    total += model.discount**steps * z.T @ model.final_cost @ z
    plan = -np.linalg.solve(total[:-1, :-1], total[:-1, -1])
    return plan.reshape(steps, m), total[-1, -1] + total[-1, :-1] @ plan


def assert_close_covariances(found, wanted, tolerance):
    """Each entry is compared with its own variances, which may differ hugely."""
    sizes = np.sqrt(abs(np.diagonal(wanted, axis1=-2, axis2=-1)))
    excess = abs(found - wanted) / (sizes[..., None] * sizes[..., None, :] + 1e-300)
    assert excess.max() <= tolerance
