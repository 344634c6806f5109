"""One page that says what was decided, how surely, and where it was close."""

from __future__ import annotations

import base64
import hashlib
import os
from importlib.resources import files
from typing import Any

from valuefn.core.errors import ModelError
from valuefn.display import sections
from valuefn.display.html import element, picture
from valuefn.display.plotting import pictures_of
from valuefn.display.wording import sentences
from valuefn.formats.disk import Path, replacing, require_writable, suffix

_UNFINISHED = "The solver stopped before it reached the accuracy that was asked for."


def require_page(path: Path) -> None:
    """Raise for a path that cannot take a report, or looks like a file of another kind."""
    if suffix(path) not in (".html", ".htm"):
        raise ModelError(f"Cannot write {os.fspath(path)}: a report's name must end in .html.")
    require_writable(os.fspath(path))


def report(result: object, path: Path, *, title: str = "Decision report") -> None:
    """Write a result as one HTML page that needs no other file and no network.

    It has the answer and its bound in words, and the plots. For a finite model it also has the
    states where the decision is close, and a searchable table of the policy.

    Args:
        result: Anything that `plot` takes.
        path: The page's name, ending in ``.html``.
    """
    if not pictures_of(result):
        name = type(result).__name__
        raise TypeError(f"report takes a result, such as what solve returns, not a {name}.")
    require_page(path)
    page = _page(result, str(title))
    with replacing(os.fspath(path)) as file:
        file.write(page.encode(errors="backslashreplace"))


def _page(result: Any, title: str) -> str:
    said, model = sentences(result), getattr(getattr(result, "evaluation", result), "model", None)
    body = [element("h1", title)]
    if model is not None:
        body.append(element("p", repr(model), "note"))
    if not getattr(result, "converged", True):
        body.append(element("p", _UNFINISHED, "warning"))
    if said:
        body += [element("p", said[0], "answer"), *(element("p", each) for each in said[1:])]
    else:
        body.append(element("pre", repr(result)))
    kinds = [kind for kind, each in pictures_of(result).items() if each.suits(result)]
    body.append(f'<div class="plots">{"".join(picture(result, kind) for kind in kinds)}</div>')
    body += sections.particulars(result)
    style, script = (
        files(__package__).joinpath(f"report.{end}").read_text() for end in ("css", "js")
    )
    if sections.is_tabular(result):
        body += [sections.policy_table(result), f"<script>{script}</script>"]
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    rules = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    rules += f"script-src 'sha256-{digest}'"
    head = [
        '<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{rules}">',
        element("title", title),
        f"<style>{style}</style>",
    ]
    lines = [
        '<!doctype html><html lang="en"><head>',
        *head,
        "</head><body>",
        *body,
        "</body></html>\n",
    ]
    return "\n".join(lines)
