"""The lower bound: vectors that are each the value of a plan that the policy can follow."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from valuefn.core.arrays import Actions, Floats, Indices, Ints
from valuefn.core.jit import helper, kernel
from valuefn.pomdp.compact import keep_compact
from valuefn.pomdp.dynamics import Dynamics
from valuefn.pomdp.search.store import LANES, TILE_VALUES, TILES, VECTORS, WORK, Lower, Records


@intrinsic  # type: ignore[untyped-decorator]
def _score_tile(
    context: Any, tiles: Any, origin: Any, states: Any, weights: Any, bar: Any, scores: Any
) -> Any:
    """Write a belief's value under each lane of a tile, and say whether any is above ``bar``.

    Written as vector instructions, because Numba would keep the sums in memory.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, indices, shares, out = (
            context.make_array(signature.args[i])(context, builder, arguments[i])
            for i in (0, 2, 3, 5)
        )
        lanes = ir.VectorType(ir.DoubleType(), LANES)
        first = ir.Constant(ir.VectorType(cgutils.int32_t, LANES), None)

        def spread(number: Any) -> Any:
            single = builder.insert_element(lanes(None), number, cgutils.int32_t(0))
            return builder.shuffle_vector(single, single, first)

        sums = cgutils.alloca_once_value(builder, lanes(None))
        with cgutils.for_range(builder, indices.nitems) as loop:
            state = builder.load(builder.gep(indices.data, [loop.index]))
            row = builder.mul(builder.zext(state, cgutils.intp_t), cgutils.intp_t(LANES))
            address = builder.gep(values.data, [builder.add(arguments[1], row)])
            entries = builder.load(builder.bitcast(address, lanes.as_pointer()), align=8)
            weight = spread(builder.load(builder.gep(shares.data, [loop.index])))
            term = builder.fmul(weight, entries, flags=["contract"])
            builder.store(builder.fadd(builder.load(sums), term, flags=["contract"]), sums)
        total = builder.load(sums)
        builder.store(total, builder.bitcast(out.data, lanes.as_pointer()), align=8)
        above = builder.fcmp_ordered(">", total, spread(arguments[4]))
        bits = ir.IntType(LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(above, bits), bits(0))

    return types.boolean(tiles, types.intp, states, weights, types.float64, scores), generate


@helper
def raise_lower(
    node: Any, states: Indices, weights: Floats, lower: Lower, block: Any, counts: Ints
) -> None:
    """Try at a belief the vectors that it has not met."""
    keep_compact()
    number = block.last_tile
    while number >= 0:
        tile = lower.tiles[number]
        if lower.members[number, tile.count - 1] < node.seen_vectors:
            break
        origin = tile.start - LANES * block.first
        if _score_tile(lower.tile_values, origin, states, weights, node.lower, lower.scores):
            for lane in range(tile.count):
                if lower.scores[lane] > node.lower:
                    node.lower, node.best = lower.scores[lane], lower.members[number, lane]
        counts[WORK] += states.size + 4
        number = tile.previous
    node.seen_vectors = counts[VECTORS]


@helper
def fill_vector(
    number: int, dynamics: Dynamics, lower: Lower, blocks: Records, ahead: Floats, counts: Ints
) -> None:
    """Work out the entries of a vector from its action and successors.

    ``ahead`` holds each next state's value, then the number of the call that worked it out.
    """
    keep_compact()
    vector = lower.vectors[number]
    block, action, stamp = blocks[vector.block], vector.action, float(counts[WORK] + 1)
    last_row, total, work = -1, 0.0, block.size + 1
    for place in range(block.size):
        row = dynamics.row[block.first + place, action]
        if row != last_row:
            last_row, total = row, 0.0
            for entry in range(dynamics.starts[row], dynamics.starts[row + 1]):
                target = dynamics.targets[entry]
                if ahead[target, 1] != stamp:
                    seen, value = dynamics.sensor_row[target, action], 0.0
                    for k in range(dynamics.sensor_starts[seen], dynamics.sensor_starts[seen + 1]):
                        after = lower.vectors[lower.successors[number, dynamics.signals[k]]]
                        at = np.uint64(after.start + target - blocks[after.block].first)
                        value += dynamics.likelihoods[k] * lower.values[at]
                        work += 2
                    ahead[target, 0], ahead[target, 1] = value, stamp
                total += dynamics.chances[entry] * ahead[target, 0]
                work += 1
        reward = dynamics.rewards[block.first + place, action]
        lower.values[vector.start + place] = reward + dynamics.discount * total
    counts[WORK] += work


@kernel
def enlist(numbers: Actions, lower: Lower, blocks: Records, counts: Ints) -> None:
    """Copy vectors into the tiles, oldest first. They must be newer than those there."""
    keep_compact()
    for number in numbers:
        vector = lower.vectors[number]
        block = blocks[vector.block]
        if block.last_tile < 0 or lower.tiles[block.last_tile].count == LANES:
            fresh = lower.tiles[counts[TILES]]
            fresh.start, fresh.previous, fresh.count = counts[TILE_VALUES], block.last_tile, 0
            block.last_tile = counts[TILES]
            counts[TILES] += 1
            counts[TILE_VALUES] += LANES * block.size
        tile = lower.tiles[block.last_tile]
        lower.members[block.last_tile, tile.count] = number
        for place in range(block.size):
            at = tile.start + LANES * place + tile.count
            lower.tile_values[at] = lower.values[vector.start + place]
        tile.count += 1
