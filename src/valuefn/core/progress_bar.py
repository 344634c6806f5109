"""The bar that ``progress=True`` draws on standard error."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from valuefn.core.digits import format_bound
from valuefn.core.intervals import format_interval

if TYPE_CHECKING:
    import rich.progress

    from valuefn.core.run import Progress

_QUIET_SECONDS = 0.3  # quick work shows no bar, and does not pay for importing one
_REDRAW_SECONDS = 0.1


class ProgressBar:
    """A progress callback that draws a bar once the work has proved to be long."""

    def __init__(self) -> None:
        self._display: rich.progress.Progress | None = None
        self._next_draw = _QUIET_SECONDS

    def __call__(self, progress: Progress) -> None:
        if progress.seconds < self._next_draw:
            return
        self._next_draw = progress.seconds + _REDRAW_SECONDS
        if self._display is None:
            self._display = _open_display()
        text = f"iteration {progress.iterations:,}"
        if math.isfinite(progress.upper - progress.lower):
            text = f"{format_interval(progress.lower, progress.upper)}, gap "
            text += format_bound(progress.error_bound)
        elif math.isfinite(progress.error_bound):
            text += f", error at most {progress.error_bound:.1e}"
        task = self._display.task_ids[0]
        self._display.update(task, completed=progress.fraction, description=text)

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()


def _open_display() -> rich.progress.Progress:
    from rich import console, progress

    screen = console.Console(stderr=True)
    display = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}"),
        console=screen,
        transient=screen.is_terminal,
        redirect_stdout=False,
    )
    display.add_task("", total=1.0)
    display.start()
    return display
