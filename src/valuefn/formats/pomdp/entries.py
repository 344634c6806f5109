"""The T, O and R entries of a .pomdp file, read all at once as rules."""

from __future__ import annotations

import math

import numpy as np

from valuefn.core.arrays import Floats, Ints, ranges
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.formats.pomdp.preamble import ANY, HEADINGS, Preamble
from valuefn.formats.pomdp.rules import Rules, Table
from valuefn.formats.pomdp.source import MOST_ENTRIES, require_within
from valuefn.formats.pomdp.tokens import COLON, DECIMAL, STAR, WORD, R, T, Tokens
from valuefn.mdp.build.names import SUM_TOLERANCE


def read_entries(tokens: Tokens, head: Preamble, heads: Ints, kind: int, *axes: Labels) -> Table:
    """Return the table that the entries of one kind fill. A rule's rank is its token's number.

    Args:
        heads: The first token of every entry.
        axes: What each field of a full entry names.
    """
    mine = np.flatnonzero(tokens.kinds[heads] == kind)
    firsts, stops = heads[mine], np.append(heads[1:], tokens.size)[mine]
    for first in firsts[tokens.kinds[firsts + 1] != COLON][:1]:
        raise tokens.error(first + 1, "':'")
    n_fields = np.ones(firsts.size, np.int64)
    for field in range(1, len(axes)):
        n_fields += (n_fields == field) & (tokens.kinds[firsts + 2 * field + 1] == COLON)
    parts: list[Rules] = []
    for count in np.flatnonzero(np.bincount(n_fields)).tolist():
        chosen = n_fields == count
        begin, stop = firsts[chosen], stops[chosen]
        cells = np.full((len(axes), begin.size), ANY)
        for field in range(count):
            cells[field] = head.indices(begin + 2 * field + 2, axes[field])
        data = begin + 2 * count + 1
        if len(axes) - count > 2:
            raise tokens.error(data[0], "':' and a state")
        if kind == R and head.observations is None:  # a needless star for the observation
            data += 2 * ((tokens.kinds[data] == COLON) & (tokens.kinds[data + 1] == STAR))
        shape = tuple(map(len, axes[count:]))
        worded = (tokens.kinds[data] == WORD) & bool(shape and kind != R)
        if worded.any():
            parts += _keywords(
                tokens, head, kind, shape, cells[:, worded], data[worded], stop[worded]
            )
            cells, data, stop = cells[:, ~worded], data[~worded], stop[~worded]
        parts += _numbers(tokens, kind, shape, cells, data, stop)
    return Table(tuple(map(len, axes)), parts)


def _numbers(
    tokens: Tokens, kind: int, shape: tuple[int, ...], cells: Ints, data: Ints, stop: Ints
) -> list[Rules]:
    size, noun = math.prod(shape), "number" if kind == R else "probability"
    wrong = stop - data != size
    if not data.size:
        return []
    if not wrong.any():
        places = data[:, None] + np.arange(size)
        wrong = (tokens.kinds[places] > DECIMAL).any(axis=1)
    for entry in np.flatnonzero(wrong)[:1]:
        first = int(data[entry])
        count = int((tokens.kinds[first:] > DECIMAL).argmax())
        if count >= size:
            raise _surplus(tokens, first + size)
        wanted = f"{size:,} {noun.replace('ty', 'tie')}s" if size > 1 else f"a {noun}"
        remark = f"The entry on line {tokens.line(first - 1)} has only {count:,}." * (count > 0)
        raise tokens.error(first + count, wanted, remark)
    values = tokens.values[places]
    if kind != R:
        for place in places[(values < 0) | (values > 1 + SUM_TOLERANCE)][:1]:
            raise tokens.error(place, "a probability between 0 and 1")
    if not shape:
        return [Rules(cells, values[:, 0], data)]
    entry, position = np.nonzero(values)
    return _filled(cells, data, entry, np.unravel_index(position, shape), values[entry, position])


def _filled(
    cells: Ints, data: Ints, entry: Ints, positions: tuple[Ints, ...], values: Floats
) -> list[Rules]:
    """Rules that clear whole rows or matrices, and then set some of their cells."""
    filled = cells[:, entry]
    filled[-len(positions) :] = positions
    return [Rules(cells, np.zeros(data.size), data - 1), Rules(filled, values, data[entry])]


def _keywords(
    tokens: Tokens,
    head: Preamble,
    kind: int,
    shape: tuple[int, ...],
    cells: Ints,
    data: Ints,
    stop: Ints,
) -> list[Rules]:
    legal = ["uniform"]
    legal += ["identity"] * (len(shape) == 2 and shape[0] == shape[1])
    legal += ["reset"] * (kind == T and len(shape) == 1)
    words = np.array([tokens.word(token).lower()[:9] for token in data.tolist()])
    for token in data[~np.isin(words, legal)][:1]:
        raise tokens.error(token, f"probabilities, or {' or '.join(map(repr, legal))}")
    for token in data[stop != data + 1][:1]:
        raise _surplus(tokens, token + 1)
    even = words == "uniform"
    parts = [Rules(cells[:, even], np.full(even.sum(), 1 / shape[-1]), data[even])]
    cells, data = cells[:, ~even], data[~even]
    if data.size:
        row = np.ones(shape[0])
        if len(shape) == 1:
            row = row / shape[0] if head.start is None else head.start
        targets = np.flatnonzero(row)
        require_within(data.size * targets.size, MOST_ENTRIES, "probabilities")
        entry = np.repeat(np.arange(data.size), targets.size)
        targets = targets[ranges(np.zeros_like(data), np.full(data.size, targets.size))]
        parts += _filled(cells, data, entry, (targets,) * len(shape), row[targets])
    return parts


def _surplus(tokens: Tokens, token: int) -> ModelError:
    remark = ""
    if tokens.word(token).lower() in HEADINGS:
        remark = "That line belongs before the first entry."
    elif tokens.kinds[token] <= DECIMAL:
        remark = "The entry before has too many numbers."
    return tokens.error(token, "'T:', 'O:' or 'R:'", remark)
