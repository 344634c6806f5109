"""Grow a tree with scikit-learn, and prune it to the leaves that lose least."""

from __future__ import annotations

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, Ints

_SPARE_LEAVES = 4  # times as many leaves are grown as may be kept
_MOST_CLASSES = 32


class Leaf(NamedTuple):
    """``low < rank <= high`` for each feature's rank, and what each move loses there."""

    low: Floats
    high: Floats
    losses: Floats


def require_sklearn() -> Any:
    try:
        from sklearn.tree import DecisionTreeClassifier
    except ImportError as error:
        raise ImportError("explain needs scikit-learn: pip install scikit-learn") from error
    return DecisionTreeClassifier


def fit_leaves(ranks: Floats, regrets: Floats, weights: Floats, max_leaves: int) -> list[Leaf]:
    """Split rows by their ``ranks``, given the regret of each move in each row."""
    labels, stakes = _classes(regrets, weights)
    importance = weights * stakes
    tree = require_sklearn()(max_leaf_nodes=max(_SPARE_LEAVES * max_leaves, 2), random_state=0)
    # The tree would not see a row of no weight, nor split on a mere trace of impurity.
    tree.fit(ranks, labels, sample_weight=importance / (importance.max() or 1) + 1e-12)
    losses = tree.decision_path(ranks).T @ (regrets * weights[:, None])
    unbounded = np.full(ranks.shape[1], np.inf)
    options = _prunings(tree.tree_, losses, 0, -unbounded, unbounded, max_leaves)
    least = min(loss for loss, _ in options)
    return _merged(next(leaves for loss, leaves in options if loss <= least * (1 + 1e-9)))


def _merged(leaves: list[Leaf]) -> list[Leaf]:
    """Join leaves that share a whole face and a best move, although they are not siblings."""
    for (i, one), (j, other) in combinations(enumerate(leaves), 2):
        apart = (one.low != other.low) | (one.high != other.high)
        touch = apart.sum() == 1 and one.high[apart] == other.low[apart]
        if touch and one.losses.argmin() == other.losses.argmin():
            joined = Leaf(one.low, other.high, one.losses + other.losses)
            return _merged([*leaves[:i], joined, *leaves[i + 1 : j], *leaves[j + 1 :]])
    return leaves


def _classes(regrets: Floats, weights: Floats) -> tuple[Ints, Floats]:
    """Label each row by one of a few moves, and say what the others would lose there.

    Many moves are best in a row, so the labels are those that are best in the most rows.
    """
    is_best = regrets <= regrets.min(axis=1, keepdims=True)
    labels, chosen = np.full(len(regrets), -1), list[int]()
    while (open_rows := labels < 0).any() and len(chosen) < _MOST_CLASSES:
        chosen.append(int(np.argmax((weights[open_rows] + 1e-300) @ is_best[open_rows])))
        labels[open_rows & is_best[:, chosen[-1]]] = len(chosen) - 1
    own = regrets[:, chosen]
    labels = np.where(labels < 0, own.argmin(axis=1), labels)
    # The mistakes that a tree makes are near misses, so the nearest one sets the stake.
    extra = own - own.min(axis=1, keepdims=True)
    stakes = np.where(extra > 0, extra, np.inf).min(axis=1)
    return labels, np.where(np.isinf(stakes), 0.0, stakes)


def _prunings(
    tree: Any, losses: Floats, node: int, low: Floats, high: Floats, most: int
) -> list[tuple[float, list[Leaf]]]:
    """Return the subtree that loses least with 1 leaf, with 2, and so on."""
    options = [(float(losses[node].min()), [Leaf(low, high, losses[node])])]
    if tree.children_left[node] < 0 or most == 1:
        return options
    is_split = np.arange(low.size) == tree.feature[node]
    cut = tree.threshold[node]
    lefts, rights = (
        _prunings(tree, losses, child[node], *box, most - 1)
        for child, box in [
            (tree.children_left, (low, np.where(is_split, cut, high))),
            (tree.children_right, (np.where(is_split, cut, low), high)),
        ]
    )
    for count in range(2, min(len(lefts) + len(rights), most) + 1):
        ways = range(max(count - len(rights), 1), min(len(lefts), count - 1) + 1)
        loss, split = min((lefts[i - 1][0] + rights[count - i - 1][0], i) for i in ways)
        options.append((loss, lefts[split - 1][1] + rights[count - split - 1][1]))
    return options
