"""The field's own files, against the answers of pomdp-solve and SARSOP."""

import csv

import pytest
from numpy.testing import assert_allclose

import valuefn as vf

# Those programs do not rescale rows, so the first three values are for slightly different models.
# The last is 1.5e-7 below what plain point-based backups achieve on 369 beliefs.
RESCALED = {
    "1d.noisy.pomdp": 3e-6,
    "1d.pomdp": 2e-6,
    "4x4.95.pomdp": 1e-4,
    "mcc-example1.pomdp": 2e-7,
}


def rows(path):
    with open(path) as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_every_model_has_its_size_and_bounds_that_fit_the_known_ones(data):
    for row in rows(data / "pomdp" / "answers.tsv"):
        name, note = row["file"], row["note"]
        if note.startswith("invalid"):
            with pytest.raises(vf.ModelError, match=r"action 1, state 1 sum to 1\.1"):
                vf.load(data / "pomdp" / name)
            continue
        model = vf.load(data / "pomdp" / name)
        shape = model.n_states, model.n_actions, getattr(model, "n_observations", 0), model.discount
        assert shape == tuple(
            float(row[key]) for key in ("states", "actions", "observations", "discount")
        )
        if note.startswith("MDP"):
            assert_allclose(
                vf.solve(model).values, list(map(float, note.split(":")[1].split())), atol=1e-6
            )
        elif "gives" in note:
            assert vf.solve(model.replace(horizon=5)).value == pytest.approx(
                float(note.split()[-1]), abs=1e-5
            )
        elif "horizon" in note:
            with pytest.raises(vf.ModelError, match="needs a horizon"):
                vf.solve(model)
        else:
            solution = vf.solve(model, max_iter=2 if model.discount > 0.99 else 15)
            if row["sarsop_lower"]:
                low, high = float(row["sarsop_lower"]), float(row["sarsop_upper"])
                assert max(low, solution.lower) <= min(high, solution.upper) + 3e-5 * abs(high), (
                    name
                )
        if row["exact_value"]:
            error = RESCALED.get(name, 1e-8)
            for solution in vf.solve(model, max_iter=300), vf.solve(model, "exact", tol=1e-5):
                assert (
                    solution.lower - error <= float(row["exact_value"]) <= solution.upper + error
                ), name


def test_finite_horizons_give_the_values_of_pomdp_solve(data):
    for row in rows(data / "pomdp" / "answers_finite_horizon.tsv"):
        model = vf.load(data / "pomdp" / row["file"], horizon=int(row["horizon"]))
        value = vf.solve(model).value * (-1 if model.minimize else 1)
        assert value == pytest.approx(float(row["value"]), rel=1e-8, abs=1e-9), row


def test_every_corner_of_the_syntax_gives_its_answer(data):
    for row in rows(data / "pomdp-syntax" / "answers.tsv"):
        path, answer = data / "pomdp-syntax" / row["file"], row["value_at_start"].split()[0]
        if answer == "error" or row["file"] == "start_after_T.pomdp":
            with pytest.raises(vf.ModelError, match=row["file"]):
                vf.load(path)
        else:
            assert vf.solve(vf.load(path), "exact").value == pytest.approx(
                float(answer), rel=2e-6
            ), row


@pytest.mark.parametrize(
    "pair", [("tiger.95.pomdp", "Tiger.pomdpx"), ("hallway.pomdp", "Hallway.pomdpx")]
)
def test_both_formats_give_the_same_model(data, pair):
    flat, factored = (vf.load(data / "pomdp" / name) for name in pair)
    assert_allclose(factored.transitions.toarray(), flat.transitions.toarray(), atol=1e-9)
    assert_allclose(factored.sensor[-1].toarray(), flat.sensor[-1].toarray(), atol=1e-9)
    assert_allclose(factored.rewards, flat.rewards, atol=1e-9)
