import gzip
import json
import re
import tracemalloc
from typing import get_args
from xml.etree import ElementTree

import numpy as np
import pytest
from belief_trees import random_model
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf
from valuefn.cli import main
from valuefn.formats.options import Options
from valuefn.formats.pomdp import factored, text
from valuefn.pomdp.family import POMDPMethod

HEAD = "discount: 0.5\nstates: a b\nactions: x\nobservations: p q\n"
VALID = HEAD + "T: * identity\nO: * uniform\n"


def table(var, parents, *entries, tag="CondProb"):
    kind = "ProbTable" if tag == "CondProb" else "ValueTable"
    body = "".join(
        f"<Entry><Instance>{i}</Instance><{kind}>{n}</{kind}></Entry>\n" for i, n in entries
    )
    return (
        f"<{tag}><Var>{var}</Var><Parent>{parents}</Parent><Parameter>\n{body}</Parameter></{tag}>"
    )


# A coin in plain view is tossed at each step. Naming it earns 1, and a hidden bit earns 2 if heard.
COIN = f"""<pomdpx><Discount>0.5</Discount><Variable>
<StateVar vnamePrev="c0" vnameCurr="c1" fullyObs="true"><ValueEnum>h t</ValueEnum></StateVar>
<StateVar vnamePrev="b0" vnameCurr="b1"><NumValues>2</NumValues></StateVar>
<ObsVar vname="o"><NumValues>2</NumValues></ObsVar>
<ActionVar vname="a"><ValueEnum>h t</ValueEnum></ActionVar><RewardVar vname="r"/></Variable>
<InitialStateBelief>{table("c0", "null", ("-", "uniform"))}
{table("b0", "c0", ("* -", "0.75 0.25"))}</InitialStateBelief>
<StateTransitionFunction>{table("b1", "b0 c1", ("- * -", "identity"))}
{table("c1", "null", ("*", "0.5"))}</StateTransitionFunction>
<ObsFunction>{table("o", "b1", ("* -", "1 0"), ("s1 -", "0.5 0.5"))}</ObsFunction>
<RewardFunction>{table("r", "a c0", ("- -", "1 0 0 1"), tag="Func")}
{table("r", "o", ("o1", "2"), tag="Func")}</RewardFunction></pomdpx>"""


def load(tmp_path, content, name="model.pomdp", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return vf.load(tmp_path / name, **options)


def assert_same(one, other):
    assert_allclose(one.transitions.toarray(), other.transitions.toarray(), atol=1e-15)
    assert_allclose(
        [m.toarray() for m in one.sensor], [m.toarray() for m in other.sensor], atol=1e-15
    )
    assert_allclose(one.rewards, other.rewards, rtol=1e-13, atol=1e-15)
    assert_allclose(one.start, other.start)
    for name in "discount", "horizon", "minimize", "states", "actions", "observations":
        assert getattr(one, name) == getattr(other, name)


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda t: t.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda t: t.replace("\n", "\r").encode("utf-16"),
        lambda t: ("# caf\xe9\n" + t.replace(" ", "\t")).encode("cp1252"),
        lambda t: t.replace("discount", "Discount").replace("uniform", "UNIFORM").encode(),
        lambda t: gzip.compress(t.encode()),
    ],
)
def test_the_example_is_the_gallerys_tiger_however_it_is_saved(root, tmp_path, saved):
    content = saved((root / "examples" / "tiger.pomdp").read_text())
    assert_same(load(tmp_path, content, "TIGER.POMDP"), vf.gallery.tiger())


@pytest.mark.parametrize("seed", range(30))
def test_later_entries_win_as_they_would_in_a_dense_array(seed):
    random, dense = np.random.default_rng(seed), np.zeros((2, 3, 3, 2))
    lines = ["discount: .9 states: 3 actions: 2 observations: 2 T: * uniform O: * : * 0.25 0.75"]
    for _ in range(12):
        fields = [
            random.choice(["*", *range(size)]) for size in dense.shape[: random.integers(2, 5)]
        ]
        shape = dense.shape[len(fields) :]
        numbers = (
            random.normal(size=shape)
            * 10.0 ** random.integers(-3, 3)
            * random.integers(2, size=shape)
        )
        dense[tuple(slice(None) if field == "*" else int(field) for field in fields)] = numbers
        lines.append(f"R: {':'.join(fields)} {' '.join(map(repr, np.ravel(numbers).tolist()))}")
    model = text.parse("\n".join(lines).encode(), Options())
    assert_allclose(model.rewards, (dense @ [0.25, 0.75]).mean(axis=2).T, atol=1e-12)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: expected a heading"),
        (HEAD + "T: x\n1 0\n0.4 0.5\nO: * uniform", "line 7: .* action 'x', state 'b' sum to 0.9"),
        (HEAD + "T: x identity", "observation probabilities for action 'x', state 'a' sum to 0,"),
        (VALID + "T: x : a 1 0 0", "line 7: .*too many numbers"),
        (VALID + "T: x : a 0,5 0,5", "line 7: expected probabilities.*'0,5'"),
        (VALID + "T: x : a 2 -1", "line 7: expected a probability between 0 and 1"),
        (VALID + "R: x : bb : * : * 1", "line 7: expected a state.*Did you mean 'b'"),
        (VALID + "R: x : a : * : * 1e999", "line 7: expected a number below"),
        (VALID + "OO: x uniform", "line 7: expected 'T:', 'O:' or 'R:', but found 'OO'"),
        (HEAD + "start: 0 0\nT: * identity", "line 5: .* sum to 0"),
        (HEAD + "start exclude: a b\nT: * identity", "line 5: .* sum to 0"),
        (VALID.replace("0.5", "1.5"), "line 1: expected a discount between 0 and 1"),
    ],
)
def test_an_error_gives_the_line_and_what_was_expected(tmp_path, content, message):
    with pytest.raises(vf.ModelError, match=message):
        load(tmp_path, content)


def test_factored_variables_are_flattened_and_the_visible_ones_are_seen(tmp_path):
    model = load(tmp_path, gzip.compress(COIN.encode()), "coin.pomdpx.gz")
    assert (model.states[1], model.observations[3]) == (("h", "s1"), ("t", "o1"))
    solution = vf.solve(model)
    assert solution.value == pytest.approx((1 + 2 * 0.25 * 0.5) / (1 - 0.5), rel=1e-4)
    vf.save(solution, tmp_path / "coin.policy")
    assert ElementTree.parse(tmp_path / "coin.policy").find("AlphaVector").get("numObsValue") == "2"
    read = vf.load_policy(tmp_path / "coin.policy", model)
    assert vf.evaluate(model, read).value == pytest.approx(2.5, rel=1e-4)
    with pytest.raises(vf.ModelError, match="partly known"):
        vf.save(model, tmp_path / "coin.pomdp")
    with pytest.raises(
        vf.ModelError, match=r"line \d+: the probabilities of o for b1 = s1 sum to 0.9"
    ):
        load(tmp_path, COIN.replace("0.5 0.5", "0.5 0.4"), "coin.pomdpx")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pomdp", "discount: .9 states: 99999999999999 actions: 2", "limit"),
        ("a.pomdp", "discount: .9 states: 9000000 actions: 9000000", "limit"),
        ("a.pomdp", "discount: .9 states: 9000000 actions: 2 T: * uniform", "limit"),
        ("a.pomdp", "discount: .9 states: 9000000 actions: 2 T: 0:0:0 1", "state 1 sum to 0"),
        ("a.pomdpx", COIN.replace(">2<", ">9999999<"), "limit"),
        ("a.pomdpx", '<!DOCTYPE p [<!ENTITY a "aaaa">]><pomdpx>&a;</pomdpx>', "entities"),
        ("a.pomdpx", "<pomdpx>" * 10_000, "nested"),
        ("a.pomdp.gz", gzip.compress(b" " * 2**22) * 130, "limit of 512 MiB"),
        ("a.pomdp.gz", gzip.compress(VALID.encode())[:-9], "damaged gzip"),
    ],
    ids=range(9),
)
def test_absurd_files_are_refused_in_little_memory(tmp_path, name, content, message):
    load(tmp_path, VALID)
    tracemalloc.start()
    try:
        with pytest.raises(vf.ModelError, match=message):
            load(tmp_path, content, name)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("reader", [text, factored])
def test_a_mangled_file_gives_a_model_or_a_model_error(root, reader):
    tiger = (root / "examples" / "tiger.pomdp").read_text()
    mdp = "discount: 1 states: 2 actions: 1 start: 1 T: 0 : * reset R: 0 1 2 3 4"
    sources = [COIN] if reader is factored else [tiger, mdp]
    extras = "* - : 0 1 2 -1 1e308 1e-400 99999999999 nan . e # \0 \xff"
    extras += " T O R start null uniform identity include"
    random, outcomes = np.random.default_rng(0), set()
    for trial in range(2500):
        pieces = re.findall(r"<[^>]*>|[^\s<:]+|.", sources[trial % len(sources)], re.DOTALL)
        for _ in range(random.integers(1, 4)):
            new = random.choice(extras.split() if random.random() < 0.5 else pieces)
            at = random.integers(len(pieces))
            pieces[at : at + random.integers(3)] = [new] * random.integers(2)
        try:
            outcomes.add(type(reader.parse("".join(pieces).encode("latin-1"), Options())))
        except vf.ModelError:
            outcomes.add(vf.ModelError)
    assert {vf.POMDP, vf.ModelError} <= outcomes <= {vf.POMDP, vf.MDP, vf.ModelError}


@pytest.mark.parametrize("name", ["m.pomdp", "m.pomdp.gz", "m.npz"])
def test_a_saved_model_comes_back(tmp_path, name):
    uneven = random_model(2, discount=1e-5, horizon=3)
    uneven = uneven.replace(
        rewards=[
            np.random.default_rng(a).normal(size=(uneven.n_states,) * 2) for a in uneven.actions
        ]
    )
    for model in vf.gallery.maintenance(), vf.gallery.tiger(), uneven:
        vf.save(model, tmp_path / name)
        assert_same(vf.load(tmp_path / name), model)
    assert vf.load(tmp_path / name, horizon=5).discount == 1e-5


@pytest.mark.parametrize("name", ["m.pomdp", "m.mdp"])
def test_endings_and_forbidden_pairs_keep_their_values_in_a_format_that_has_neither(tmp_path, name):
    once = vf.MDP([np.array([[0, 1], [0, 1]])], [1, 0], discount=0.9, terminal=[1], start=0)
    unnamed = vf.MDP.from_function(
        lambda s, a: [(0.5, None, 1), (0.25, s, 3), (0.25, s, 0)],
        ["go"],
        start="here",
        discount=0.9,
    )
    for model in once, unnamed, vf.gallery.inventory(6, discount=0.9):
        vf.save(model, tmp_path / name)
        before, after = vf.solve(model), vf.solve(vf.load(tmp_path / name))
        assert after.value == pytest.approx(before.value)
        assert_array_equal(after.policy[: model.n_states], before.policy)


@pytest.mark.parametrize(
    "model", [vf.gallery.maintenance(), vf.gallery.rock_sample(3, 3)], ids=repr
)
def test_a_policy_survives_every_format(tmp_path, model):
    solution = vf.solve(model)
    for ending in "npz", "alpha", "pg", "policy":
        vf.save(solution, tmp_path / f"p.{ending}")
        scored = vf.evaluate(model, vf.load_policy(tmp_path / f"p.{ending}", model), max_iter=2000)
        assert max(scored.lower, solution.lower) <= min(scored.upper, solution.upper)
        assert scored.error_bound < 0.05 * solution.value
    assert_array_equal(vf.load(tmp_path / "p.npz").alpha_vectors, solution.alpha_vectors)
    numbers = np.array((tmp_path / "p.alpha").read_text().split(), float).reshape(
        solution.n_vectors, -1
    )
    assert_array_equal(numbers[:, 0], solution.alpha_actions)
    assert_array_equal(numbers[:, 1:], solution.alpha_vectors * (-1 if model.minimize else 1))
    vf.save(solution, tmp_path / "p.json")
    assert (
        json.loads((tmp_path / "p.json").read_text())["policy"][0]["vector"]
        == solution.alpha_vectors[0].tolist()
    )


def test_the_command_solves_a_file_and_fails_only_against_a_stated_tolerance(root, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(
            main, [arguments[0], str(root / "examples" / "tiger.pomdp"), *arguments[1:]]
        )

    found = json.loads(run("solve", "--json").stdout)
    assert found["lower"] <= 19.37136837 <= found["upper"]
    assert "First action: 'open-right'" in run("solve", "--start", "tiger-left").stdout
    for method in get_args(POMDPMethod):
        assert run("solve", "--method", method, "--time-limit", "0").exit_code == 0
    assert run("solve", "--time-limit", "0", "--tol", "0.01").exit_code == 3
    for wrong in (
        ["--discount", "1"],
        ["--average"],
        ["--horizon", "3", "-o", str(tmp_path / "p.pg")],
    ):
        assert run("solve", *wrong).exit_code == 2
