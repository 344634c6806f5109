"""Random linear systems, the peers' JAX scans, and the contest that the linear suites share."""

import functools

import numpy as np
from threadpoolctl import ThreadpoolController

from benchmarks import timing

#: States, then the number of actions and of sensors.
SIZES = {4: 2, 12: 4, 50: 12, 200: 50}
#: Shapes that nothing was tuned on.
OTHER_SIZES = {2: 1, 7: 5, 27: 20, 90: 3}
HORIZONS = {4: (100, 100_000), 12: (100, 20_000), 50: (100, 2000), 200: (100,)}
ERROR = 1e-7


def matrices(n, steps=None, seed=0):
    """``A, B, C``, and definite matrices of the sizes of the state and of the action."""
    rng, k, lead = (
        np.random.default_rng([n, seed]),
        (SIZES | OTHER_SIZES)[n],
        (steps,) if steps else (),
    )

    def varying(*shape):
        return rng.normal(size=shape) + (0.1 * rng.normal(size=lead + shape) if lead else 0)

    def definite(size):
        root = varying(size, size)
        return root @ root.mT / size + 0.1 * np.eye(size)

    A = varying(n, n)
    A *= 0.98 / abs(np.linalg.eigvals(A.mean(axis=0) if lead else A)).max()
    return A, varying(n, k) / np.sqrt(n), varying(k, n) / np.sqrt(n), definite(n), definite(k)


def setting(name, call):
    return timing.Entry(name, lambda: None, lambda _: call())


def agrees(found, wanted):
    pairs = zip(found, wanted, strict=True)
    return all(abs(np.asarray(a) - b).max() <= ERROR * abs(b).max() for a, b in pairs)


def contest(labels, ours, peers, wanted):
    """Print one row. Each peer is tried with one BLAS thread and with all, and must agree.

    JAX does not survive a fork, so peers are tried in this process.
    """
    pools, tried = ThreadpoolController(), []
    for peer in peers:
        if agrees(peer.once()[1], wanted):
            for threads in (1, None):
                with pools.limit(limits=threads):
                    times = [peer.once()[0]]
                    while len(times) < 20 and sum(times) < 0.05:
                        times.append(peer.once()[0])
                tried.append((min(times), peer, threads))
    _, best, threads = min(tried, key=lambda trial: trial[0])
    with pools.limit(limits=threads):
        *own, theirs = timing.take_turns([*ours, best], budget=1.0)
    ratios = (f"{theirs / seconds:.1f}" for seconds in own)
    timing.row(
        *labels, timing.milliseconds(own[0]), timing.milliseconds(theirs), best.name, *ratios
    )


@functools.cache
def jax_scans():
    """The LQR, filter and smoother in JAX. One of ``constant`` and ``varying`` is None."""
    import jax
    import jax.numpy as jnp
    from jax.scipy.linalg import cho_factor, cho_solve

    jax.config.update("jax_enable_x64", True)

    def lqr(steps, constant, varying, final):
        def back(P, own):
            A, B, Q, R = own or constant
            pulled = B.T @ P
            G = pulled @ A
            gain = cho_solve(cho_factor(R + pulled @ B), G)
            P = Q + A.T @ P @ A - G.T @ gain
            P = (P + P.T) / 2
            return P, (P, gain)

        return jax.lax.scan(back, final, varying, length=steps, reverse=True)[1]

    def forward(constant, varying, observations):
        def step(carry, inputs):
            (mean, P), (y, own) = carry, inputs
            A, C, W, V = own or constant
            seen = ~jnp.isnan(y)
            C, V = C * seen[:, None], jnp.where(jnp.outer(seen, seen), V, jnp.eye(y.size))
            overlap, miss = C @ P, jnp.where(seen, y, 0) - C @ mean
            factor = cho_factor(overlap @ C.T + V)
            gain = cho_solve(factor, overlap).T
            surprise = miss @ cho_solve(factor, miss) / 2 + jnp.log(jnp.diag(factor[0])).sum()
            mean, P = mean + gain @ miss, P - gain @ overlap
            P = (P + P.T) / 2
            predicted = A @ mean, A @ P @ A.T + W
            return predicted, (mean, P, surprise, predicted)

        n = (constant or varying)[0].shape[-1]
        return jax.lax.scan(step, (jnp.zeros(n), jnp.eye(n)), (observations, varying))[1]

    def smoother(constant, varying, observations):
        means, covs, _, predicted = forward(constant, varying, observations)

        def back(carry, inputs):
            mean, P, (next_mean, next_P), own = inputs
            gain = cho_solve(cho_factor(next_P), (own or constant)[0] @ P).T
            result = mean + gain @ (carry[0] - next_mean), P + gain @ (carry[1] - next_P) @ gain.T
            return result, result

        last = jax.tree.map(lambda part: part[-1], predicted)
        return jax.lax.scan(back, last, (means, covs, predicted, varying), reverse=True)[1]

    def runner(function, *arguments, batch=False, static=()):
        function = jax.vmap(function, (None, None, 0)) if batch else function
        compiled = jax.jit(functools.partial(function, *static))
        arguments = jax.tree.map(jnp.asarray, arguments)
        return lambda: jax.block_until_ready(compiled(*arguments))[:2]

    return runner, {"lqr": lqr, "filter": lambda *given: forward(*given)[:3], "smoother": smoother}
