"""``valuefn solve --mpi``: every rank solves, and rank 0 speaks and writes."""

from __future__ import annotations

import sys
from typing import Any

import click

import valuefn as vf
from valuefn.cli.failures import NotConverged
from valuefn.cli.inputs import Source
from valuefn.distributed.team import Team, require_mpi
from valuefn.formats.results import as_json, summary


def solve_on_ranks(
    source: Source,
    method: Any,
    tol: float | None,
    time_limit: float | None,
    threads: int | None,
    destination: str | None,
    in_json: bool,
) -> None:
    team = Team(require_mpi().COMM_WORLD)
    limits: dict[str, Any] = {"tol": tol, "time_limit": time_limit, "threads": threads}
    try:
        failure = _solve(team, source, method, limits, destination, in_json)
    except (vf.ModelError, click.ClickException):
        if team.rank:  # it has the same message as rank 0
            sys.exit(2)
        raise
    if failure is not None and team.rank:
        sys.exit(3)
    if failure is not None:
        raise NotConverged(failure)


def _solve(
    team: Team, source: Source, method: Any, limits: Any, destination: str | None, in_json: bool
) -> str | None:
    """Returns why the solution falls short, if it does."""
    with team.together():
        others = "rewards", "sheet", "terminal", "reward", "target", "minimize", "maximize"
        for name in (name for name in others if getattr(source, name)):
            raise vf.ModelError(f"--{name} does not apply with --mpi.")
        if not team.rank:
            try:
                source.prepare_output(destination, vf.ImplicitSolution)
            except click.ClickException as error:
                raise vf.ModelError(error.message) from None
    criterion = source.discount, source.horizon
    block = vf.load(
        source.path, *criterion, average=source.average, start=source.start, comm=team.comm
    )
    try:
        progress = not team.rank and sys.stderr.isatty()
        solution = vf.solve(
            block, method, gather=destination is not None, progress=progress, **limits
        )
        failure = None if solution.converged else "Time ran out first. The bounds still hold."
    except vf.ConvergenceError as error:
        solution, failure = error.solution, str(error)
    with team.together():
        if not team.rank:
            lines = [
                f"{block.cuts[-1]:,} states on {team.size} ranks",
                *repr(solution).split("\n")[1:],
            ]
            click.echo(as_json(summary(solution)) if in_json else "\n".join(lines))
            if destination is not None:
                vf.save(solution, destination)
    return failure
