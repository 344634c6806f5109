"""Turn the library's errors into one message and an exit status."""

from __future__ import annotations

import gc
from typing import Any

import click

from valuefn.core.errors import ConvergenceError, ModelError


class BadInput(click.ClickException):
    exit_code = 2


class NotConverged(click.ClickException):
    exit_code = 3


class Commands(click.Group):
    def __call__(self, *arguments: Any, **settings: Any) -> Any:
        """Run as the program. Collecting garbage among the imports would take a third of it."""
        gc.set_threshold(500_000)
        try:
            return super().__call__(*arguments, **settings)
        finally:
            gc.freeze()  # spares the last collection, at exit

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ModelError as error:
            raise BadInput(str(error)) from error
        except ConvergenceError as error:
            raise NotConverged(str(error)) from error
        except MemoryError as error:
            raise BadInput(f"The job does not fit in memory. {error}") from error
