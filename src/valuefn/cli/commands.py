"""The commands: options in, a call or two of the library, text out."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import click

import valuefn as vf
from valuefn.cli import output
from valuefn.cli.failures import BadInput, NotConverged
from valuefn.cli.inputs import FILE, Source, is_pomdp, model_options, together
from valuefn.cli.limits import limit_option, solver_within
from valuefn.cli.logs import LOG_METHODS, evaluate_log
from valuefn.formats import load_policy, registry
from valuefn.formats.disk import suffix

_METHODS = (
    "auto",
    "value_iteration",
    "policy_iteration",
    "modified_policy_iteration",
    "linear_program",
)
_POMDP_METHODS = "point_based", "exact", "qmdp", "fib"
_POLICY_HELP = "A table of state and action, or a saved solution; for a POMDP also .alpha or .pg."

_common_options = together(
    click.option("--threads", type=int, help="Default: all cores."),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead."),
)
_solver_options = together(
    click.option("--tol", type=float, help="The largest error allowed in any value."),
    click.option(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help="Stop with the best so far. For a POMDP, 30 by default.",
    ),
    click.option(
        "--output",
        "-o",
        "destination",
        type=FILE,
        help="Write the policy and its values: .csv, .tsv, .xlsx, .parquet, .json or .npz; for a "
        "POMDP, .alpha, .pg, .policy, .json or .npz.",
    ),
    click.option("--all", "show_all", is_flag=True, help="Print every row of a long policy."),
    _common_options,
)


@click.command()
@model_options
@click.option(
    "--method", type=click.Choice(_METHODS + _POMDP_METHODS), default="auto", show_default=True
)
@click.option(
    "--max-memory",
    type=click.FloatRange(min=1.1),
    metavar="MB",
    help="For a POMDP. Default: 2 GiB.",
)
@click.option("--mpi", is_flag=True, help="Share a .npz model among the ranks of mpiexec.")
@limit_option
@_solver_options
def solve(
    limits: tuple[str, ...],
    max_memory: float | None,
    mpi: bool,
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
    probability, and reward or cost; or a .npz, .drn, .pomdp, .mdp or .pomdpx file.
    """
    source = Source(**given)
    if mpi and limits:
        raise BadInput("--limit does not apply with --mpi.")
    if mpi:
        from valuefn.cli.ranks import solve_on_ranks

        solve_on_ranks(source, method, tol, time_limit, threads, destination, as_json)
        return
    source.prepare_output(destination, vf.MDPSolution if source.is_table else None)
    model = source.read_model()
    source.prepare_output(destination, vf.POMDPSolution if is_pomdp(model) else vf.MDPSolution)
    solver = solver_within(limits, model)
    if max_memory is not None:
        if not is_pomdp(model):
            raise BadInput("--max-memory applies only to a POMDP.")
        solver = partial(solver, max_memory=max_memory * 1e6)
    if is_pomdp(model) and destination is not None:
        _require_form(destination, model, method)
    solution, failure = _attempt(solver, (model, method), tol, time_limit, threads)
    click.echo(
        output.solution_json(solution) if as_json else output.solution_text(solution, show_all)
    )
    _finish(solution, destination, failure)


@click.command()
@model_options
@click.option("--policy", type=FILE, help=f"{_POLICY_HELP} Without it, MODEL is a log.")
@click.option(
    "--method", type=click.Choice(_METHODS + _POMDP_METHODS + LOG_METHODS), default="auto"
)
@_solver_options
def evaluate(
    policy: str | None,
    method: Any,
    tol: float | None,
    time_limit: float | None,
    destination: str | None,
    show_all: bool,
    threads: int | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Score a policy on MODEL against the best one, or estimate values from a log.

    A log is a table with the columns state, reward or cost, next_state and terminated.
    """
    source = Source(**given)
    if policy is None:
        evaluate_log(source, method, destination, show_all, as_json, tol=tol, time_limit=time_limit)
        return
    source.prepare_output(destination, vf.MDPEvaluation if source.is_table else None, policy)
    model = source.read_model()
    kind: type = vf.POMDPEvaluation if is_pomdp(model) else vf.MDPEvaluation
    source.prepare_output(destination, kind)
    rule = load_policy(policy, model)
    if is_pomdp(model):  # neither search need end by itself, so they share the time
        share = None if time_limit is None else time_limit / 2
        scored, failure = _attempt(vf.evaluate, (model, rule), tol, share, threads)
    else:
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
@click.option("--time-limit", type=float, metavar="SECONDS", help="For finding the best policy.")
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
    time_limit: float | None,
    episodes: int,
    steps: int | None,
    seed: int,
    destination: str | None,
    threads: int | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Sample episodes of a policy on MODEL, and show how their returns spread.

    MODEL may also be a saved solution, whose policy is then the default.
    """
    source, progress, failure = Source(**given), sys.stderr.isatty(), None
    source.prepare_output(destination, vf.Simulation, policy)
    rule = source.read()
    model = source.finite_model(rule)
    if policy is not None:
        rule = load_policy(policy, model)
    elif rule is model:
        rule, failure = _attempt(vf.solve, (model,), None, time_limit, threads)
        failure = failure and f"The policy that was simulated is not proved the best. {failure}"
    data = vf.simulate(
        model, rule, episodes, steps=steps, seed=seed, threads=threads, progress=progress
    )
    click.echo(output.simulation_json(data) if as_json else output.simulation_text(data, model))
    _finish(data, destination, failure)


@click.command()
@model_options
@limit_option
@click.option("--policy", type=FILE, help=f"{_POLICY_HELP} Default: the best policy.")
@click.option("--tol", type=float, help="The largest error allowed in any value.")
@click.option("--time-limit", type=float, metavar="SECONDS", help="Stop with the best so far.")
@click.option("--title", help="The page's heading. Default: MODEL's name.")
@click.option("--output", "-o", "page", type=FILE, default="report.html", show_default=True)
@_common_options
def report(
    limits: tuple[str, ...],
    policy: str | None,
    tol: float | None,
    time_limit: float | None,
    title: str | None,
    page: str,
    threads: int | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Solve MODEL, and write one HTML page with the answer, plots and the policy.

    MODEL may also be a saved solution, which is then not solved again.
    """
    from valuefn.display.reporting import require_page
    from valuefn.display.wording import sentences

    if limits and policy is not None:
        raise BadInput("Give --limit or --policy, not both.")
    source, failure = Source(**given), None
    source.prepare_output(page, None, policy)
    require_page(page)
    result = source.read()
    if limits or policy is not None or tol is not None or not hasattr(result, "converged"):
        model = source.finite_model(result)
        verb = solver_within(limits, model) if policy is None else vf.evaluate
        arguments = (model,) if policy is None else (model, load_policy(policy, model))
        result, failure = _attempt(verb, arguments, tol, time_limit, threads)
    vf.report(result, page, title=os.path.basename(source.path) if title is None else title)
    said = [*sentences(result), f"Wrote {page}."]
    click.echo(output.solution_json(result) if as_json else "\n".join(said))
    _finish(result, None, failure)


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
    if is_pomdp(arguments[0]):
        # Its answer is the interval, so a wide one is a failure only against a stated --tol.
        short = "The bounds are further apart than --tol. They still hold."
        return found, None if found.converged or tol is None else short
    late = "Time ran out first. Any bounds that are shown still hold."
    return found, None if found.converged else late


def _require_form(destination: str, model: vf.POMDP, method: str) -> None:
    """Refuse, before the work is done, a file that this solution will have no content for."""
    ending, has_steps = suffix(destination), model.horizon is not None
    if (ending == ".pg" and (has_steps or method in ("qmdp", "fib"))) or (
        ending == ".policy" and has_steps
    ):
        cause = "a horizon" if has_steps else f"--method {method}"
        raise BadInput(f"Cannot write {destination} for {cause}. Use .alpha, .json or .npz.")


def _finish(result: object, destination: str | None, failure: str | None) -> None:
    if destination is not None:
        vf.save(result, destination)
    if failure is not None:
        raise NotConverged(failure)
