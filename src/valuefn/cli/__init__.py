"""The ``valuefn`` command. It imports the library only once there is work to do."""

from __future__ import annotations

import click

import valuefn as vf
from valuefn.cli.commands import check, convert, evaluate, report, simulate, solve
from valuefn.cli.failures import Commands

main = Commands(
    "valuefn",
    commands=[solve, evaluate, simulate, report, check, convert],
    help="Optimal sequential decisions, with proved error bounds.",
    epilog="Exit status: 0 done, 2 bad input, 3 the accuracy asked for was not reached.",
    context_settings={"help_option_names": ["-h", "--help"]},
)
click.version_option(vf.__version__)(main)

__all__ = ["main"]
