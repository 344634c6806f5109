"""The ``--limit`` option: a budget on one of a table's extra columns."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import click

import valuefn as vf
from valuefn.cli.failures import BadInput
from valuefn.cli.inputs import is_pomdp

_FORM = re.compile(r"(?P<name>.+?)\s*<?=\s*(?P<amount>[-+.\deE]+)\s*(?P<rate>(/|per)\s*step)?\s*")

limit_option = click.option(
    "--limit",
    "limits",
    metavar="COLUMN=X",
    multiple=True,
    help="Keep a column's expected total within X; or, as COLUMN=X/step, its amount per step.",
)


def solver_within(texts: tuple[str, ...], model: object) -> Callable[..., Any]:
    """Return `solve`, with the limits if there are any."""
    solve: Callable[..., Any] = vf.solve
    if not texts:
        return solve
    if is_pomdp(model):
        raise BadInput("--limit does not apply to a POMDP.")
    return partial(solve, limits=list(map(_read, texts)))


def _read(text: str) -> vf.Limit:
    parts = _FORM.fullmatch(text.strip())
    try:
        amount = float(parts["amount"] if parts else "")
    except ValueError:
        parts = None
    if parts is None:
        raise BadInput(f"Cannot read --limit {text!r}. Write it as hours=40, or hours=2.5/step.")
    if parts["name"][-1] in ">!":
        raise BadInput(
            f"--limit {text!r} is not an upper limit. For a lower one, negate the column and limit."
        )
    if parts["rate"]:
        return vf.Limit(parts["name"], per_step=amount)
    return vf.Limit(parts["name"], total=amount)
