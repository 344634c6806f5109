"""How models and results look in a notebook.

IPython is told of the classes by name. So they need no method for it, nor any import of this
package, and nothing heavy is loaded until one of them is shown.
"""

from __future__ import annotations

import sys
from typing import Any

_CLASSES = {
    "analysis.sweep": "Sensitivity",
    "core.transitions": "Simulation",
    "learn.estimate": "Estimate",
    "learn.learned_policy": "LearnedPolicy",
    "linear.control.solution": "LinearSolution",
    "linear.estimation.kalman": "StateEstimates",
    "mdp.model": "MDP",
    "mdp.policies": "Tabulated",
    "mdp.solution": "MDPSolution",
    "nonlinear.solution": "Trajectory",
    "pomdp.graph": "PolicyGraph",
    "pomdp.model": "POMDP",
    "pomdp.solution": "POMDPEvaluation",
}
_ROWS = 8


def register() -> None:
    """Tell the running IPython, if there is one."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is not None:
        formatter = shell.display_formatter.formatters["text/html"]
        for module, name in _CLASSES.items():
            formatter.for_type_by_name(f"valuefn.{module}", name, as_html)


def as_html(item: Any) -> str:
    """Return the summary; then a model's labels, or a result's main plot and first rows."""
    from valuefn.display import html, listing, plotting, sections, tabular

    parts, pictures = [html.element("pre", repr(item))], plotting.pictures_of(item)
    if not pictures:
        kinds = [kind for kind in ("states", "actions", "observations") if hasattr(item, kind)]
        rows = ((k, repr(getattr(item, k)), f"{len(getattr(item, k)):,}") for k in kinds)
        parts.append(html.table(["", "labels", "count"], rows, 1))
    elif getattr(getattr(item, "model", None), "horizon", None) != 0:
        kinds = [kind for kind in pictures if pictures[kind].suits(item)]
        parts += [html.picture(item, kind) for kind in kinds[:1]]
        if sections.is_tabular(item):
            view = tabular.Tabular.of(item)
            parts.append(listing.first_rows(listing.columns_of(view, _ROWS), _ROWS))
            if view.values.size > _ROWS:
                parts.append(html.element("p", f"The first {_ROWS} of {view.values.size:,} rows."))
    return f"<div>{''.join(parts)}</div>"
