"""Nodes for beliefs. Those that are equal but for rounding share one."""

from __future__ import annotations

import math

import numpy as np

from valuefn.core.arrays import Floats, Indices, Ints
from valuefn.core.jit import helper, kernel
from valuefn.core.rounding import UNIT
from valuefn.pomdp.compact import keep_compact
from valuefn.pomdp.search.store import ENTRIES, NODES, STORED, Tree

#: Beliefs merge if their entries agree to this many roundings. The proof allows for it.
MERGED_ROUNDINGS = 64
#: A probability this small is dropped, which changes a value by less than one rounding.
NEGLIGIBLE = UNIT / 4


@kernel
def node_for(
    states: Indices,
    weights: Floats,
    block: int,
    own: int,
    store: bool,
    tree: Tree,
    dense: Floats,
    counts: Ints,
) -> int:
    """Return the stored node of a belief if there is one; else ``own``, or a new one if that is -1.

    With ``store``, the node that is returned has its entries stored.
    """
    keep_compact()
    mixed = np.uint64(0)
    for i in range(states.size):
        key = np.uint64(np.int64(weights[i] * 1.234567e15) >> 20) * np.uint64(0xBF58476D1CE4E5B9)
        key = (key + np.uint64(states[i])) * np.uint64(0x9E3779B97F4A7C15)
        mixed += key ^ (key >> np.uint64(29))
    code = int(np.int64(mixed >> np.uint64(33)))
    slot, tries = code % tree.table.size, 0
    while tree.table[slot] and tries < 64:
        other = tree.nodes[tree.table[slot] - 1]
        if other.code == code and other.size == states.size:
            for i in range(states.size):
                dense[states[i]] = weights[i]
            distance = 0.0
            for entry in range(other.start, other.start + other.size):
                distance += abs(dense[tree.states[entry]] - tree.weights[entry])
            for state in states:
                dense[state] = 0.0
            if distance <= MERGED_ROUNDINGS * UNIT:
                return int(tree.table[slot] - 1)
        slot = slot + 1 if slot + 1 < tree.table.size else 0
        tries += 1
    number = own if own >= 0 else counts[NODES]
    node = tree.nodes[number]
    if own < 0:
        counts[NODES] += 1
        node.lower, node.upper, node.block = -math.inf, math.inf, block
        node.start = node.best = node.point = node.choices = -1
        node.seen_vectors = node.seen_points = 0
    if store:
        node.start, node.size, node.code = counts[ENTRIES], states.size, code
        for i in range(states.size):
            tree.states[node.start + i], tree.weights[node.start + i] = states[i], weights[i]
        counts[ENTRIES] += states.size
        counts[STORED] += 1
        tree.table[slot] = number + 1  # in a crowd of near twins, this takes an older one's place
    return number


@helper
def entries(tree: Tree, number: int) -> tuple[Indices, Floats]:
    start = tree.nodes[number].start
    stop = start + tree.nodes[number].size
    return tree.states[start:stop], tree.weights[start:stop]


def rehash(tree: Tree, n_nodes: int) -> None:
    """Enter the stored nodes anew, after the table has changed its size."""
    table = tree.table
    table.fill(0)
    waiting = np.flatnonzero(tree.nodes["start"][:n_nodes] >= 0) + 1
    slots = tree.nodes["code"][waiting - 1] % table.size
    for _ in range(16):
        free = table[slots] == 0
        table[slots[free]] = waiting[free]
        left = table[slots] != waiting
        waiting, slots = waiting[left], (slots[left] + 1) % table.size
        if not waiting.size:
            break
