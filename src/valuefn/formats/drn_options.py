"""A DRN file with the options of `load`."""

from __future__ import annotations

from valuefn.formats.drn import read_drn
from valuefn.formats.options import Options
from valuefn.mdp.build.names import terminal_mask
from valuefn.mdp.model import MDP


def read(path: str, options: Options) -> MDP:
    given = options.given()
    changes = {key: given.pop(key) for key in ("start", "terminal", "final_values") if key in given}
    model = read_drn(path, **given)
    if "terminal" in changes:  # they join the targets, which are terminal already
        changes["terminal"] = model.terminal | terminal_mask(options.terminal, model.states)
    return model.replace(**changes) if changes else model
