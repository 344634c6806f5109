"""Pieces of HTML. Every text passes through `escape` here, so a label can never be markup."""

from __future__ import annotations

import base64
import io
import threading
import warnings
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from valuefn.display.plotting import FIGURE, plot

_DRAWING = threading.Lock()  # matplotlib's settings belong to the whole process


def element(tag: str, text: str, kind: str = "") -> str:
    return f"<{tag}{f' class={kind}' * bool(kind)}>{escape(text)}</{tag}>"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], n_numbers: int = 0) -> str:
    """The last ``n_numbers`` columns are set to the right."""

    def line(tag: str, cells: Sequence[str]) -> str:
        kinds = [""] * (len(cells) - n_numbers) + ["number"] * n_numbers
        return f"<tr>{''.join(map(element, [tag] * len(cells), cells, kinds))}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', headings)}</thead><tbody>{body}</tbody></table>"


def picture(result: object, kind: str) -> str:
    """Return a plot as an image. Its text is left to the browser, whose fonts have any script."""
    import matplotlib
    from matplotlib.figure import Figure

    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "valuefn", "text.usetex": False}
    with _DRAWING, matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, file = Figure(**FIGURE), io.BytesIO()  # type: ignore[arg-type]
        ax = plot(result, kind, ax=figure.subplots())
        figure.savefig(file, format="svg", dpi=150, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
    return f'<img alt="{escape(ax.get_title("left"))}" src="{source}">'
