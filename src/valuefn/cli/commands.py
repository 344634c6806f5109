"""The commands: options in, a call or two of the library, text out."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import click

import valuefn as vf
from valuefn.cli import output
from valuefn.cli.failures import NotConverged
from valuefn.cli.inputs import FILE, Source, model_options, together
from valuefn.formats import load_policy, registry

_METHODS = (
    "auto",
    "value_iteration",
    "policy_iteration",
    "modified_policy_iteration",
    "linear_program",
)
_POLICY_HELP = "A table of state and action, or a saved solution."

_common_options = together(
    click.option("--threads", type=int, help="Default: all cores."),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead."),
)
_solver_options = together(
    click.option("--method", type=click.Choice(_METHODS), default="auto", show_default=True),
    click.option("--tol", type=float, help="The largest error allowed in any value."),
    click.option("--time-limit", type=float, metavar="SECONDS", help="Stop with the best so far."),
    click.option(
        "--output",
        "-o",
        "destination",
        type=FILE,
        help="Write the policy and its values: .csv, .tsv, .xlsx, .parquet, .json or .npz.",
    ),
    click.option("--all", "show_all", is_flag=True, help="Print every row of a long policy."),
    _common_options,
)


@click.command()
@model_options
@_solver_options
def solve(
    method: Any,
    tol: float | None,
    time_limit: float | None,
    destination: str | None,
    show_all: bool,
    threads: int | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Find the best policy for MODEL, and prove how good it is.

    MODEL is a table (CSV, TSV, Excel or Parquet) with the columns state, action, next_state,
    probability, and reward or cost; or a .npz or .drn file.
    """
    source = Source(**given)
    source.prepare_output(destination, vf.MDPSolution)
    model = source.read_model()
    solution, failure = _attempt(vf.solve, (model, method), tol, time_limit, threads)
    click.echo(
        output.solution_json(solution) if as_json else output.solution_text(solution, show_all)
    )
    _finish(solution, destination, failure)


@click.command()
@model_options
@click.option("--policy", type=FILE, required=True, help=_POLICY_HELP)
@_solver_options
def evaluate(
    policy: str,
    method: Any,
    tol: float | None,
    time_limit: float | None,
    destination: str | None,
    show_all: bool,
    threads: int | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Score a policy on MODEL against the best one."""
    source = Source(**given)
    source.prepare_output(destination, vf.MDPEvaluation, policy)
    model = source.read_model()
    rule = load_policy(policy, model)
    scored, failure = _attempt(vf.evaluate, (model, rule, method), tol, time_limit, threads)
    time_left = None if time_limit is None else max(time_limit - scored.seconds, 0.0)
    best, later_failure = _attempt(vf.solve, (model, method), tol, time_left, threads)
    click.echo(
        output.score_json(scored, best) if as_json else output.score_text(scored, best, show_all)
    )
    _finish(scored, destination, failure or later_failure)


@click.command()
@model_options
@click.option("--policy", type=FILE, help=f"{_POLICY_HELP} Default: the best policy.")
@click.option("--episodes", type=int, default=1000, show_default=True)
@click.option("--steps", type=int, help="Where to cut an episode.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option(
    "--output",
    "-o",
    "destination",
    type=FILE,
    help="Write each episode's return: a table or .json.",
)
@_common_options
def simulate(
    policy: str | None,
    episodes: int,
    steps: int | None,
    seed: int,
    destination: str | None,
    threads: int | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Sample episodes of a policy on MODEL, and show how their returns spread."""
    source, progress = Source(**given), sys.stderr.isatty()
    source.prepare_output(destination, vf.Simulation, policy)
    model = source.read_model()
    if policy is None:
        rule: Any = vf.solve(model, threads=threads, progress=progress)
    else:
        rule = load_policy(policy, model)
    data = vf.simulate(
        model, rule, episodes, steps=steps, seed=seed, threads=threads, progress=progress
    )
    click.echo(output.simulation_json(data) if as_json else output.simulation_text(data, model))
    _finish(data, destination, None)


@click.command()
@model_options
def check(**given: Any) -> None:
    """Check MODEL and describe it, without solving it. A criterion is optional here."""
    source = Source(**given)
    item = source.read(any_criterion=True)
    click.echo(output.describe(item, with_criterion=not source.lacks_criterion))


@click.command()
@model_options
@click.argument("destination", metavar="OUTPUT", type=FILE)
def convert(destination: str, **given: Any) -> None:
    """Write MODEL, or a saved solution, in the format that OUTPUT's ending names.

    A table holds no criterion, and a .npz file needs one.
    """
    source = Source(**given)
    item = source.read(any_criterion=registry.is_table(destination))
    source.prepare_output(destination, type(item))
    vf.save(item, destination)


def _attempt(
    verb: Callable[..., Any],
    arguments: tuple[Any, ...],
    tol: float | None,
    time_limit: float | None,
    threads: int | None,
) -> tuple[vf.MDPSolution, str | None]:
    """Return the best solution that was found, and why it falls short if it does."""
    progress = sys.stderr.isatty()
    try:
        found = verb(*arguments, tol=tol, time_limit=time_limit, threads=threads, progress=progress)
    except vf.ConvergenceError as error:
        if error.solution is None:
            raise
        return error.solution, str(error)
    late = "Time ran out first. The bounds that are shown still hold."
    return found, None if found.converged else late


def _finish(result: object, destination: str | None, failure: str | None) -> None:
    if destination is not None:
        vf.save(result, destination)
    if failure is not None:
        raise NotConverged(failure)
