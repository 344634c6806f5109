"""LQR and the Riccati equation, against JAX, NumPy, QuantEcon, SciPy and python-control."""

import control
import numpy as np
import quantecon
import scipy.linalg
import slycot

import valuefn as vf
from benchmarks import linear_cases as cases
from benchmarks import timing

COLUMNS = "ms", "Peer ms", "Best peer", "Ratio", "With building"


def ours(A, B, Q, R, horizon=None):
    def build():
        final = horizon and np.eye(A.shape[-1])
        system = vf.LinearSystem(A, B)
        return vf.LQR(system, state_cost=Q, action_cost=R, final_cost=final, horizon=horizon)

    return [timing.Entry("", build, vf.solve), cases.setting("", lambda: vf.solve(build()))]


def by_numpy(A, B, Q, R, steps):
    n, m = B.shape[-2:]
    A, B, Q, R = (np.broadcast_to(own, (steps, *own.shape[-2:])) for own in (A, B, Q, R))
    costs, gains, P = np.empty((steps, n, n)), np.empty((steps, m, n)), np.eye(n)
    for t in reversed(range(steps)):
        pulled = B[t].T @ P
        G = pulled @ A[t]
        gains[t] = np.linalg.solve(R[t] + pulled @ B[t], G)
        P = Q[t] + A[t].T @ P @ A[t] - G.T @ gains[t]
        costs[t] = P = (P + P.T) / 2
    return costs, gains


def by_quantecon(A, B, Q, R, steps):
    model, costs, gains = quantecon.LQ(R, Q, A, B, T=steps, Rf=np.eye(len(A))), [], []
    for _ in range(steps):
        model.update_values()
        costs.append(model.P)
        gains.append(model.F)
    return costs[::-1], gains[::-1]


def with_horizon(n, steps, varying):
    A, B, _, Q, R = cases.matrices(n, steps * varying)
    given, (runner, scans) = (A, B, Q, R), cases.jax_scans()
    stacks = (None, given) if varying else (given, None)
    peers = [cases.setting("JAX", runner(scans["lqr"], *stacks, np.eye(n), static=[steps]))]
    if steps <= 2000:  # beyond, a loop in Python only takes longer to lose
        peers.append(cases.setting("NumPy", lambda: by_numpy(*given, steps)))
        peers += [cases.setting("QuantEcon", lambda: by_quantecon(*given, steps))] * (not varying)
    entries = ours(*given, steps)
    solution = entries[0].once()[1]
    labels = n, f"{steps:,}", "varying" if varying else "constant"
    cases.contest(labels, entries, peers, (solution.cost_to_go[:-1], solution.gain))


def riccati(n, raw):
    A, B, _, Q, R = cases.matrices(n)
    A *= 1.1
    solvers = {
        "python-control": lambda: control.dare(A, B, Q, R, method="slycot")[0],
        "SciPy": lambda: scipy.linalg.solve_discrete_are(A, B, Q, R),
        "QuantEcon": lambda: quantecon.solve_discrete_riccati(A, B, Q, R),
    }
    if raw:
        solvers = {
            "sb02od": lambda: slycot.sb02od(*B.shape, A, B, Q, R, "D")[0],
            "sb02md": lambda: slycot.sb02md(n, A, B @ np.linalg.solve(R, B.T), Q, "D")[0],
        }
    peers = [cases.setting(name, lambda call=call: [call()]) for name, call in solvers.items()]
    entries = ours(A, B, Q, R)
    cases.contest([n], entries, peers, [entries[0].once()[1].cost_to_go])


def run():
    timing.header("States", "Horizon", "Matrices", *COLUMNS)
    for n, horizons in cases.HORIZONS.items():
        for steps in horizons:
            for varying in (True, False):
                with_horizon(n, steps, varying)
    for raw in (False, True):
        print()
        timing.header("States", *COLUMNS)
        for n in cases.SIZES:
            riccati(n, raw)
