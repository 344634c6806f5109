import math

import numba
import numpy as np
import pytest

import valuefn as vf
from valuefn.gallery.large import racetrack


def from_table(table, minimize=True, **options):
    """``table[state][action]`` lists the outcomes."""
    options = {"discount": 1, "start": next(iter(table))} | options
    return vf.ImplicitMDP(
        lambda s, a: table[s][a], lambda s: table[s], minimize=minimize, **options
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [("barto-small", 11.084923), ("barto-big", 17.147190), ("hansen-bigger", 38.433312)],
)
def test_the_published_racetrack_values(data, name, value):
    found = vf.solve(racetrack(data / "racetrack" / f"{name}.track"), "rtdp")
    assert found.converged
    assert found.lower - 5e-7 <= value <= found.upper + 5e-7
    assert found.upper - found.lower <= 1e-8 * value


def test_a_track_agrees_with_the_stored_solver_and_its_policy_achieves_the_bound(tmp_path):
    model = racetrack()
    found, stored = vf.solve(model), model.stored()
    exact = vf.solve(stored)
    assert found.lower <= exact.upper
    assert exact.lower <= found.upper
    assert vf.evaluate(model, found).lower <= found.upper
    again = vf.solve(stored, "rtdp")
    assert vf.evaluate(stored, again).value == pytest.approx(exact.value)
    vf.save(found, tmp_path / "track.npz")
    loaded = vf.load(tmp_path / "track.npz")
    assert (loaded.act((0, 3, 0, 0)), loaded.visited) == (found.act((0, 3, 0, 0)), found.visited)
    with pytest.raises(vf.ModelError, match="its policy never gets there"):
        found.act((0, 0, 9, 9))


@pytest.mark.parametrize(
    ("track", "message"),
    [
        ("S.?G", "Line 1 .* column 3"),
        ("S..\n", "one S and one G"),
        ("3\n2\nS.G\n", "1 rows follow"),
    ],
)
def test_a_bad_map_is_refused(track, message):
    with pytest.raises(vf.ModelError, match=message):
        racetrack(track + "\n")


TRAP = {"trap": {"stay": [(1, "trap", 1)]}}
RISK = [(0.5, None, 1), (0.5, "trap", 1)]


@pytest.mark.parametrize(
    ("table", "options", "value", "action"),
    [
        ({0: {"risk": RISK, "safe": [(1, None, 3)]}, **TRAP}, {}, 3, "safe"),
        ({0: {"risk": RISK, "safe": [(1, None, 1e12)]}, **TRAP}, {}, 1e12, "safe"),
        ({0: {"risk": RISK}, **TRAP}, {}, math.inf, "risk"),
        ({0: {}}, {"terminal": 0}, 0, None),
        ({0: {"loop": [(1, 0, 1e-9)], "go": [(1, None, 5)]}}, {}, 5, "go"),
        ({0: {"loop": [(1, 0, 0)], "go": [(1, None, 5)]}}, {}, 0, "loop"),
        ({0: {"loop": [(1, 0, 0)], "go": [(1, None, 5)]}}, {"must_end": True}, 5, "go"),
        (
            {0: {"loop": [(1, 0, 0)], "toss": [(0.5, None, 1), (0.5, None, 0)]}},
            {"minimize": False},
            0.5,
            "toss",
        ),
        (
            {0: {"a": [(1, None, 1)], "b": [(1, 1, -2)]}, 1: {"c": [(1, None, 9)]}},
            {"minimize": False},
            7,
            "b",
        ),
        ({0: {"a": [(1, 0, 1)]}}, {"minimize": False, "discount": 0.999}, 1000, "a"),
        ({0: {"a": [(1, 0, -1)]}}, {"discount": 0.5}, -2, "a"),
    ],
)
def test_dead_ends_and_loops(table, options, value, action):
    model = from_table(table, **options)
    for found in (vf.solve(model, "rtdp"), vf.solve(model.stored(), "rtdp")):
        assert found.converged
        assert found.lower - 1e-9 <= value <= found.upper + 1e-9
        assert found.value == pytest.approx(value)
        assert action is None or found.act(0) == action


@pytest.mark.parametrize("seed", range(60))
def test_random_models_agree_with_the_stored_solver(seed):
    random = np.random.default_rng(seed)
    size, discount = int(random.integers(2, 30)), [1, 1, 0.9, 0.9999][seed % 4]

    def outcomes():
        count = random.integers(1, 4)
        reached = [None if k == size else int(k) for k in random.integers(0, size + 1, count)]
        costs = random.choice([0, 1, 2.5, 1e-3][seed % 3 == 0 :], count) * 10.0 ** (
            seed % 5 * 4 - 8
        )
        return list(zip(random.dirichlet(np.ones(count)), reached, costs, strict=True))

    table = {s: {a: outcomes() for a in range(random.integers(1, 4))} for s in range(size)}
    model = from_table(table, discount=discount, must_end=seed % 4 == 1, start={0: 0.3, 1: 0.7})
    stored = model.stored()
    exact = vf.solve(stored)
    share = random.uniform(0, 0.999, size)
    for heuristic in (None, lambda s: share[s] * max(exact.value_at(s) - exact.error_bound, 0)):
        for limit in (1, 3, None):
            found = vf.solve([model, stored][seed % 2], "rtdp", heuristic=heuristic, max_iter=limit)
            assert found.lower <= exact.upper
            assert exact.lower <= found.upper
        assert found.converged
        assert found.value == pytest.approx(exact.value, rel=1e-7, abs=exact.error_bound)
        if exact.value < math.inf:
            assert vf.evaluate([model, stored][seed % 2], found).lower <= found.upper


@numba.njit
def walk(state, axis):
    moved = (state[0] - (axis == 0), state[1] - (axis == 1), state[2] - (axis == 2))
    yield 0.8, (abs(moved[0]), abs(moved[1]), abs(moved[2])), 1.0
    yield 0.2, state, 1.0


@pytest.mark.parametrize("compiled", [True, False])
def test_a_heuristic_finds_the_way_through_1e15_states(compiled):
    def distance(state):
        return sum(state) / 0.8

    model = vf.ImplicitMDP(
        walk if compiled else walk.py_func, range(3), start=(900, 500, 600), shape=(10**5,) * 3,
        terminal=(0, 0, 0), minimize=True, discount=1,
    )  # fmt: skip
    found = vf.solve(model, heuristic=numba.njit(distance) if compiled else distance)
    assert found.lower <= 2500 <= found.upper < 2500.001
    assert found.visited < 10_000


def test_a_heuristic_that_is_seen_to_be_pessimistic_raises():
    model = from_table({0: {"a": [(1, 1, 1)]}, 1: {"a": [(1, None, 1)]}})
    with pytest.raises(vf.ModelError, match=r"not admissible: it gives 5 for state 1.* achieves 1"):
        vf.solve(model, heuristic=lambda state: 5 * state)
    with pytest.raises(vf.ModelError, match="heuristic of state 0 is nan"):
        vf.solve(model, heuristic=lambda state: math.nan)
    with pytest.raises(vf.ModelError, match="heuristic failed in state 1"):
        vf.solve(model, heuristic=lambda state: 1 / (1 - state))
    with pytest.raises(vf.ModelError, match="not admissible"):
        vf.solve(from_table({0: {"a": [(1, 0, 1)]}}, minimize=False), heuristic=lambda state: 9)


def endless(**options):
    return vf.ImplicitMDP(
        lambda s, a: [(0.3, s + 1, 1), (0.7, max(s - 1, 0), 1)], [0], start=0, **options
    )


def test_it_asks_for_a_heuristic_where_none_can_be_derived():
    for model in (endless(discount=0.9), from_table({0: {"a": [(1, 0, 1)]}}, minimize=False)):
        with pytest.raises(vf.ModelError, match="Give heuristic="):
            vf.solve(model, "rtdp")


def test_a_policy_that_never_closes_meets_a_limit():
    model = endless(discount=0.9, minimize=True)
    with pytest.raises(vf.ModelError, match=r"more than 5,000 states.*max_states"):
        vf.solve(model, max_states=5000)
    early = vf.solve(model, max_iter=60)
    assert (early.converged, early.upper) == (False, math.inf)
    assert 9.9 < early.lower <= 10.0000001


def test_options_that_do_not_apply_raise():
    with pytest.raises(TypeError, match="heuristic"):
        vf.solve(vf.gallery.forest(3, 0.9), heuristic=abs)
    with pytest.raises(vf.ModelError, match="needs a discount"):
        vf.solve(vf.gallery.forest(3, horizon=2), "rtdp")
    with pytest.raises(vf.ConvergenceError, match="no closer"):
        vf.solve(vf.gallery.forest(3, 0.9), "rtdp", tol=1e-30)


def test_a_negative_cost_far_from_the_start_is_found_or_the_assumption_is_stated():
    def detour(length, **options):
        def outcomes(state, action):
            if action == "quit" or state == length:
                return [(1, None, -1e4 if state == length else 1)]
            return [(1, state + 1, 2)]

        return vf.ImplicitMDP(
            outcomes, ["quit", "go"], start=0, minimize=True, discount=1, **options
        )

    for length, options in ((3, {}), (2000, {"shape": 2001})):
        found = vf.solve(detour(length, **options))
        assert (found.value, found.assumes_no_gain) == (pytest.approx(2 * length - 1e4), False)
    assert "if no unseen state has a negative cost" in repr(vf.solve(detour(2000)))


def test_a_model_that_gains_on_its_way_is_solved_by_default():
    def outcomes(state, action):
        return [(0.5, state, 1), (0.5, state + 1, 1)] if state < 5 else [(1, None, 1)]

    assert vf.solve(vf.ImplicitMDP(outcomes, [0], start=0, discount=1)).value == pytest.approx(11)


@pytest.mark.parametrize("outcomes", [walk, walk.py_func])
def test_a_search_keeps_to_the_shape(outcomes):
    model = vf.ImplicitMDP(
        outcomes, range(3), start=(0, 0, 0), shape=(2, 1, 2), minimize=True, discount=1
    )
    for job in (model.stored, lambda: vf.solve(model, heuristic=lambda state: 0)):
        with pytest.raises(vf.ModelError, match=r"of state \(0, 0, 0\), action 1 is outside shape"):
            job()
