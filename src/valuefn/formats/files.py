"""`load` and `save`: the way between files and models or solutions."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, overload

from valuefn.core.errors import ModelError
from valuefn.formats import registry
from valuefn.formats.disk import Path, suffix
from valuefn.formats.options import Options

if TYPE_CHECKING:
    from valuefn.mdp.build.names import Start, StateValues, Terminal
    from valuefn.mdp.model import MDP, Table
    from valuefn.mdp.policies import PolicyLike
    from valuefn.pomdp.model import POMDP
    from valuefn.pomdp.policies import POMDPPolicy


def load(
    path: Path,
    discount: float | None = None,
    horizon: int | None = None,
    *,
    average: bool = False,
    start: Start = None,
    terminal: Terminal = None,
    final_values: StateValues | None = None,
    rewards: Table | None = None,
    sheet: str | None = None,
    reward: str | None = None,
    target: str | None = None,
    minimize: bool | None = None,
    comm: Any = None,
) -> Any:
    """Read a model or a solution. The ending of the name tells the format.

    Args:
        path: A ``.npz`` file from `save`, a ``.drn`` file; a ``.pomdp``, ``.mdp`` or
            ``.pomdpx`` file, perhaps with ``.gz``; or else a table: text, a workbook or
            ``.parquet``.
        discount: With ``horizon`` and ``average``, the criterion. A table needs one. For a
            saved model, it takes the place of the one in the file. A POMDP, or a ``.mdp`` file,
            keeps its discount when it is given only a horizon.
        rewards: For a table, a second one of rewards or costs.
        sheet: For a workbook, the sheet with the model, if several have one.
        reward: For DRN, the name of a reward model.
        target: For DRN, the label of the states to reach.
        minimize: For DRN, whether the least total or probability is wanted, or the greatest.
        comm: An MPI communicator. Each rank then reads only its block of a saved MDP.

    The other arguments are those of `MDP`.

    Raises:
        ModelError: The file is missing, wrong or damaged. The message gives the place.
    """
    options = Options(
        *(discount, horizon, average, start, terminal, final_values),
        *(rewards, sheet, reward, target, minimize),
    )
    if comm is not None:
        from valuefn.formats.saved.blocks import read_block

        return read_block(path, options, comm)
    return registry.read(path, options)


def save(item: object, path: Path) -> None:
    """Write a model or a solution. An older file stays whole until the new one is complete.

    Args:
        item: What to write.
        path: ``.npz`` keeps everything, exactly. ``.csv``, ``.tsv``, ``.xlsx`` and ``.parquet``
            hold a finite model without its criterion, or a solution's policy and values.
            ``.json`` holds those with their bounds. ``.pomdp`` and ``.mdp`` hold a model, and
            ``.alpha``, ``.pg`` and ``.policy`` a POMDP's policy.

    Raises:
        ModelError: The format cannot hold the item, or the file cannot be written.
    """
    registry.write(item, path)


@overload
def load_policy(source: Table, model: MDP) -> PolicyLike: ...
@overload
def load_policy(source: Path, model: POMDP) -> POMDPPolicy: ...
def load_policy(source: Table, model: Any) -> Any:
    """Read a policy for ``model``, to give to `evaluate` or `simulate`.

    Args:
        source: A table of ``state`` and ``action``, perhaps with ``step`` or ``probability``;
            or a solution in any format of `save`. For a POMDP: ``.npz``, ``.alpha``, ``.pg`` or
            ``.policy``.
    """
    ending = suffix(source) if isinstance(source, str | os.PathLike) else None
    if ending == ".npz":
        solution: PolicyLike = load(str(source))
        if not hasattr(solution, "act"):
            raise ModelError(f"{source} holds a model, not a policy.")
        if hasattr(solution, "alpha_actions") != hasattr(model, "observations"):
            raise ModelError(f"{source} holds the solution of another kind of model.")
        return solution
    if hasattr(model, "observations"):
        from valuefn.formats.pomdp.policy_reading import read_policy

        return read_policy(str(source), model)
    from valuefn.formats.policy_table import read_policy_json, read_policy_table

    if ending == ".json":
        return read_policy_json(str(source), model)
    return read_policy_table(source, model)
