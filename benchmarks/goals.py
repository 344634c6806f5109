"""Totals and probabilities at a relative error of 1e-6, and loading DRN, against Storm."""

import tempfile
from pathlib import Path

import numpy as np
import stormpy

import valuefn as vf
from benchmarks import timing
from benchmarks.mdp_cases import Arrays
from valuefn.gallery.assembly import assemble

ERROR = 1e-6


def layered(n_states, component, seed=0):
    """A long sequence of components, each a ring of ``component`` states with random moves."""
    random, state = np.random.default_rng(seed), np.arange(n_states)[:, None, None]
    own, shape = state // component * component, (n_states, 3, 1)
    earlier = own - 1 - random.integers(20 * component, size=shape)
    inside = own + (state + 1) % component, own + random.integers(component, size=shape)
    targets = np.concatenate(np.broadcast_arrays(earlier.clip(0), *inside), axis=2)
    chances = random.dirichlet([2, 2, 2], shape[:2])
    return _with_goal(assemble(targets, chances, -random.random(shape[:2]), 1.0, None), 0)


def garnet(n_states, seed=0):
    """One large component that mixes quickly, left with a chance of about 1 in 100 a step."""
    random, shape = np.random.default_rng(seed), (n_states, 3, 5)
    targets = random.integers(n_states, size=shape) * (np.arange(5) > 0)
    chances = random.dirichlet([0.04, 1, 1, 1, 1], shape[:2]) * 0.995 + [0.005, 0, 0, 0, 0]
    return _with_goal(assemble(targets, chances, -random.random(shape[:2]), 1.0, None), 0)


def maze(side):
    """One large component that mixes slowly, and some sealed pockets."""
    model = vf.gallery.maze(side, 1.0)
    return _with_goal(model, int(model.rewards[:, 0].argmax()))


def ice(side):
    """The maze with one cell in fifty a hole: the chance of reaching the goal, with many ties."""
    (transitions, rewards), goal = maze(side)
    holes = np.flatnonzero(np.random.default_rng(0).random(len(rewards)) < 0.02)
    transitions = transitions.tolil()
    for row in (4 * holes[holes != goal, None] + np.arange(4)).ravel():
        transitions.rows[row], transitions.data[row] = [row // 4], [1.0]
    return Arrays(transitions.tocsr(), rewards), goal


def _with_goal(model, goal):
    return Arrays.of(model), goal


def write_drn(path, arrays, goal):
    (matrix, rewards), n_actions = arrays, arrays.rewards.shape[1]
    lines = [
        f"\t\t{t} : {p!r}\n"
        for t, p in zip(matrix.indices.tolist(), matrix.data.tolist(), strict=True)
    ]
    bounds, costs = matrix.indptr.tolist(), (0.0 - rewards).ravel().tolist()
    with open(path, "w") as file:
        file.write("@type: MDP\n@value_type: double\n@parameters\n\n@reward_models\ncost\n")
        file.write(f"@nr_states\n{len(rewards)}\n@nr_choices\n{rewards.size}\n@model\n")
        for row in range(rewards.size):
            state, action = divmod(row, n_actions)
            if not action:
                label = " goal" * (state == goal) + " init" * (state == len(rewards) - 1)
                file.write(f"state {state} [0]{label}\n")
            file.write(f"\taction {action} [{costs[row]!r}]\n")
            file.writelines(lines[bounds[row] : bounds[row + 1]])


def storm_settings(model, formula):
    """Storm's sound methods. With soundness forced, `topological` wraps one of the others."""
    methods = (
        "topological",
        "optimistic_value_iteration",
        "sound_value_iteration",
        "interval_iteration",
    )
    for method in methods:
        settings = stormpy.environments.sound()
        solver = settings.solver().min_max()
        solver.method = getattr(stormpy.environments.MinMaxMethod, method.upper())
        solver.precision = stormpy.Rational(f"1/{round(1 / ERROR)}")
        yield timing.Entry(
            method.replace("_", " "),
            tuple,
            lambda _, s=settings: stormpy.model_checking(model, formula, environment=s),
        )


def compare(name, made, reward, path):
    write_drn(path, *made)
    question = {"reward": reward, "target": "goal", "minimize": reward is not None}
    loading = [
        timing.Entry("", tuple, lambda _: vf.load(path, **question)),
        timing.Entry("", tuple, lambda _: stormpy.build_model_from_drn(str(path))),
    ]
    truth = vf.solve(loading[0].once()[1]).values
    (formula,) = stormpy.parse_properties(f'{"Rmin" if reward else "Pmax"}=? [F "goal"]')
    peer = timing.fastest_accurate(
        storm_settings(loading[1].once()[1], formula),
        lambda result: np.allclose(
            list(map(result.get_value, range(truth.size))), truth, rtol=2 * ERROR, atol=1e-12
        ),
        limit=10.0,
    )
    tol = ERROR * np.median(truth[np.isfinite(truth) & (truth > 0)])
    ours, theirs = timing.take_turns(
        [timing.Entry("", lambda: vf.load(path, **question), lambda m: vf.solve(m, tol=tol)), peer]
    )
    loads = timing.take_turns(loading)
    times = map(timing.milliseconds, (ours, theirs))
    timing.row(
        name,
        f"{truth.size:,}",
        *times,
        peer.name,
        f"{theirs / ours:.1f}",
        f"{loads[1] / loads[0]:.1f}",
    )


CASES = {
    "no cycles but self-loops": (lambda: layered(300_000, 1), "cost"),
    "components of 10": (lambda: layered(300_000, 10), "cost"),
    "components of 1,000": (lambda: layered(100_000, 1000), "cost"),
    "garnet": (lambda: garnet(50_000), "cost"),
    "maze": (lambda: maze(300), "cost"),
    "ice, probability": (lambda: ice(250), None),
}


def run():
    timing.header("Model", "States", "ms", "Storm ms", "Its best method", "Ratio", "Loading ratio")
    with tempfile.TemporaryDirectory() as folder:
        for name, (make, reward) in CASES.items():
            compare(name, make(), reward, Path(folder) / "model.drn")
