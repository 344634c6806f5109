"""The commands: options in, one call of the library, text out."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

import valuefn as vf
from valuefn.cli import output
from valuefn.cli.failures import BadInput, NotConverged

_Command = TypeVar("_Command", bound=Callable[..., Any])
_FILE = click.Path(dir_okay=False)
_METHODS = (
    "auto",
    "value_iteration",
    "policy_iteration",
    "modified_policy_iteration",
    "linear_program",
)


def model_options(command: _Command) -> _Command:
    """Add the argument and options that say which model is meant."""
    options = (
        click.argument("model", type=_FILE),
        click.option("--discount", type=float, help="What a reward is worth one step later."),
        click.option("--horizon", type=int, help="The number of decisions, if it is finite."),
        click.option(
            "--rewards", type=_FILE, help="A second table: state, action, reward or cost."
        ),
        click.option("--start", metavar="STATE", help="The first state. Default: all equally."),
        click.option(
            "--terminal", metavar="STATE", multiple=True, help="A state that ends it all."
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


def read_model(
    model: str,
    discount: float | None,
    horizon: int | None,
    rewards: str | None,
    start: str | None,
    terminal: tuple[str, ...],
) -> vf.MDP:
    if discount is None and horizon is None:
        raise BadInput("The model has no criterion. Give --discount (such as 0.95) or --horizon.")
    return vf.MDP.from_table(
        model, rewards, discount=discount, horizon=horizon, start=start, terminal=list(terminal)
    )


@click.command()
@model_options
@click.option("--method", type=click.Choice(_METHODS), default="auto", show_default=True)
@click.option("--tol", type=float, help="The largest error allowed in any value.")
@click.option("--time-limit", type=float, metavar="SECONDS", help="Stop with the best so far.")
@click.option("--threads", type=int, help="Default: all cores.")
@click.option("--all", "show_all", is_flag=True, help="Print every row of a long policy.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead.")
def solve(
    method: Any,
    tol: float | None,
    time_limit: float | None,
    threads: int | None,
    show_all: bool,
    as_json: bool,
    **model: Any,
) -> None:
    """Find the best policy for MODEL, and prove how good it is.

    MODEL is a CSV table with the columns state, action, next_state, probability, and reward
    or cost.
    """
    failure = None
    try:
        solution = vf.solve(
            read_model(**model),
            method,
            tol=tol,
            time_limit=time_limit,
            threads=threads,
            progress=sys.stderr.isatty(),
        )
    except vf.ConvergenceError as error:
        solution, failure = error.solution, str(error)
    if solution is not None:
        click.echo(output.as_json(solution) if as_json else output.as_text(solution, show_all))
    if failure or not solution.converged:
        raise NotConverged(failure or "Time ran out first. The bounds that are shown still hold.")


@click.command()
@model_options
def check(**model: Any) -> None:
    """Check MODEL and describe it, without solving it. A criterion is optional here."""
    has_criterion = model["discount"] is not None or model["horizon"] is not None
    checked = read_model(**model if has_criterion else model | {"horizon": 1})
    click.echo(output.describe(checked, with_criterion=has_criterion))
