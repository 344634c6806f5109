"""Nonlinear control, against Crocoddyl's C++ unicycle and CasADi's Fatrop and IPOPT."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc

import crocoddyl

import valuefn as vf
from benchmarks import control_cases as cases
from benchmarks import control_peers as peers
from benchmarks import timing


def entry(name, call):
    return timing.Entry(name, lambda: None, lambda _: call())


def contestants(name, problem):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # gcc leaves files
        found = [
            entry(peer, peers.by_casadi(problem, peer, compiled=peer == "Fatrop"))
            for peer in peers.SOLVERS
        ]
    if name == "unicycle":
        for kind in (crocoddyl.SolverDDP, crocoddyl.SolverFDDP):
            solver, *guess = peers.crocoddyl_unicycle(problem, kind)

            def call(solver=solver, guess=guess):
                solver.solve(*guess, 100, True)
                return solver.cost

            found.append(entry("Crocoddyl", call))
    return found


def per_solve(problems):
    timing.header(
        "Problem",
        "Set-up s",
        "Iterations",
        "ms",
        "Best peer",
        "Its ms",
        "Ratio",
        "Cost",
        "Its cost",
    )
    ratios = []
    for name, build in problems.items():
        built, problem = entry("", build).once()
        solution, others = vf.solve(problem), contestants(name, problem)
        best = min(others, key=lambda other: min(other.once()[0] for _ in range(2)))
        ours, theirs = timing.take_turns([entry("", lambda p=problem: vf.solve(p)), best])
        ratios.append(theirs / ours)
        timing.row(
            *(name, f"{built:.2f}", solution.iterations, timing.milliseconds(ours), best.name),
            *(timing.milliseconds(theirs), f"{ratios[-1]:.1f}"),
            *(f"{solution.value:.7g}", f"{best.once()[1]:.7g}"),
        )
    print(f"\nGeometric mean: {timing.geometric_mean(ratios):.1f}\n")


def warm_iterations(steps=32):
    """Both take one iteration from each state. Only we also shift the plan."""
    problem = cases.GALLERY["unicycle"]()
    solution = vf.solve(problem)
    states = [state.copy() for state in solution.states[:steps]]

    def our_controller():
        controller = vf.MPC(problem, max_iter=1, initial=solution)
        controller.step(states[0])
        return controller

    def their_solver():
        solver, *guess = peers.crocoddyl_unicycle(problem, crocoddyl.SolverFDDP)
        solver.solve(*guess, 100, True)
        return solver

    def their_steps(solver):
        for state in states:
            solver.problem.x0 = state
            solver.solve(solver.xs, solver.us, 1)

    ours, theirs = timing.take_turns(
        [
            timing.Entry("", our_controller, lambda mpc: [mpc.step(state) for state in states]),
            timing.Entry("", their_solver, their_steps),
        ]
    )
    timing.header("Warm MPC iteration", "Microseconds", "Crocoddyl's", "Ratio")
    timing.row(
        "unicycle", *(f"{t / steps * 1e6:.0f}" for t in (ours, theirs)), f"{theirs / ours:.1f}"
    )


def growth():
    print()
    timing.header("Quadrotor's horizon", "Microseconds per step and iteration", "Bytes per step")
    for horizon in (100, 1000, 10_000):
        problem = cases.GALLERY["quadrotor"](horizon)
        (seconds,) = timing.take_turns([entry("", lambda p=problem: vf.solve(p))], 0.5)
        tracemalloc.start()
        iterations = vf.solve(problem).iterations
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        timing.row(
            f"{horizon:,}", f"{seconds / iterations / horizon * 1e6:.1f}", f"{peak / horizon:,.0f}"
        )


def first_solve():
    script = "import valuefn as vf; vf.solve(vf.gallery.pendulum(max_torque=3))"
    with tempfile.TemporaryDirectory() as cache:
        for which in ("first", "second"):
            began = time.perf_counter()
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run([sys.executable, "-c", script], env=environment, check=True)
            print(f"\nThe {which} process after installing: {time.perf_counter() - began:.1f} s")


def run():
    for problems in (cases.GALLERY, cases.OTHERS, cases.UNTUNED):
        per_solve(problems)
    warm_iterations()
    growth()
    first_solve()
