import numpy as np
import pytest

import valuefn as vf


def test_transitions_keep_their_own_copy():
    rewards = np.array([1.0, 2.0])
    data = vf.Transitions([0, 1], [0, 0], rewards, [1, 2], [False, True])
    rewards[:] = 0
    assert (data.rewards.tolist(), data.truncated.tolist(), len(data)) == ([1, 2], [0, 0], 2)


def test_bad_columns_are_named():
    with pytest.raises(vf.ModelError, match="actions has shape"):
        vf.Transitions([0, 1], [0], [1, 2], [1, 2], [False, True])
    with pytest.raises(vf.ModelError, match="row 1 is nan"):
        vf.Transitions([0, 1], [0, 0], [1, np.nan], [1, 2], [False, True])
