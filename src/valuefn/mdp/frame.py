"""A solution as a table."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from valuefn.core.arrays import Actions, Floats
from valuefn.mdp.problem import Problem


def solution_frame(problem: Problem, policy: Actions, values: Floats) -> pd.DataFrame:
    n_states, horizon = problem.n_states, problem.criterion.horizon
    steps = 1 if horizon is None else horizon
    ended = [problem.stage_at(step).pairs.terminal[:n_states] for step in range(steps)]
    actions = policy.flatten()
    actions[np.flatnonzero(ended)] = -1
    columns: dict[str, Any] = {}

    def add(name: str, column: Any) -> None:
        while name in columns:  # a field of the user's may be called "value" too
            name += "_"
        columns[name] = column

    for name, labels in problem.names.states.columns().items():
        add(
            name,
            pd.Series(labels).array.take(np.arange(steps * n_states, dtype=np.intp) % n_states),
        )
    if horizon is not None:
        add("step", np.repeat(np.arange(steps), n_states))
        columns = {(last := next(reversed(columns))): columns[last], **columns}
    for name, labels in problem.names.actions.columns().items():
        column = pd.Series(labels)
        if (actions < 0).any() and column.dtype.kind == "i":
            column = column.astype("Int64")  # whole numbers stay whole beside the gaps
        add(name, column.array.take(actions, allow_fill=True))
    add("value", values.reshape(-1, n_states)[:steps].flatten())
    return pd.DataFrame(columns)
