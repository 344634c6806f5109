"""One search: setting it up, running it for a while, tidying it, and reading off the policy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from valuefn.core.arrays import Actions, Floats, Ints
from valuefn.core.jit import kernel
from valuefn.pomdp.compact import keep_compact
from valuefn.pomdp.dynamics import Branches
from valuefn.pomdp.graph import PolicyGraph
from valuefn.pomdp.informed import best_by_state
from valuefn.pomdp.model import POMDP
from valuefn.pomdp.search import store as at
from valuefn.pomdp.search.beliefs import entries, node_for, rehash
from valuefn.pomdp.search.blocks import Blocks
from valuefn.pomdp.search.closure import copy_entries, renumbering, stand_ins
from valuefn.pomdp.search.lower import enlist, raise_lower
from valuefn.pomdp.search.scene import Scene, Walk
from valuefn.pomdp.search.store import LANES, Lower, Records, Store, Tree, Upper
from valuefn.pomdp.search.trials import search
from valuefn.pomdp.search.upper import spread_gains
from valuefn.pomdp.vectors import Vectors

_DEEPEST = 20_000
_FEWEST_COLLECTED = 2**23  # entries of vectors; fewer are not worth forgetting


class Search:
    """The state of a search. States are renumbered here, so that each block is a range.

    Args:
        informed: ``(S, A)`` upper bounds on the actions' values.
        graph: A policy to start from, with ``values`` ``(N, S)`` that its nodes achieve.
    """

    def __init__(
        self,
        model: POMDP,
        blocks: Blocks,
        informed: Floats,
        graph: PolicyGraph,
        values: Floats,
        most_bytes: float,
    ) -> None:
        n_states, n_actions, n_signals = model.n_states, model.n_actions, model.n_observations
        self._model, self._partition, self._dynamics = model, blocks, model._dynamics
        if blocks.first[1] != n_states:
            self._dynamics = self._dynamics.renumbered(blocks.order)
            informed, values = informed[blocks.order], values.T[blocks.order].T
        self._blocks = np.zeros(len(blocks.following), at.BLOCK)
        self._blocks["first"], self._blocks["size"] = blocks.first[:-1], np.diff(blocks.first)
        self._blocks["last_tile"] = self._blocks["last_point"] = -1
        widest, outcomes = int(self._blocks["size"].max()), n_actions * n_signals
        step = dict.fromkeys((at.STORED, at.VECTORS, at.TILES, at.POINTS), 1)
        step |= {at.NODES: outcomes, at.EDGES: outcomes, at.CHOICES: n_actions}
        step |= {at.ENTRIES: widest, at.VALUES: widest, at.TILE_VALUES: LANES * widest}
        # The first bounds, the renumbered model and the scratch arrays take their share.
        self._most_bytes = most_bytes - 8 * n_states * (7 * n_actions + 16) - 12 * _DEEPEST
        self._store = Store(n_signals, step, self._most_bytes)
        self.counts = self._store.counts
        self.counts[at.DEPTH] = -1
        self._recent = np.empty_like(blocks.following)
        self._scores, self._slots = np.empty(LANES), 0
        corners = best_by_state(informed)
        points = self._store.arrays["points"]
        self._upper = Upper(
            informed,
            corners,
            points,
            np.zeros(n_states),
            np.empty(n_actions),
        )
        self._out = Branches.blank(self._dynamics, model._sensor_size)
        self._roots = np.zeros(model._roots[0].size, at.EDGE)
        self._walk = Walk(
            self._roots,
            np.empty(_DEEPEST, np.int32),
            np.empty(_DEEPEST),
            self._blocks,
            blocks.following,
            np.empty(n_actions, np.int32),
            np.zeros((n_states, 2)),
        )
        self._seed(graph, values)
        self._plant_roots()
        self._tidy_at = self._collect_at = self._spread_work = 0

    @property
    def _tree(self) -> Tree:
        *arrays, table = (self._store.arrays[name] for name in Tree._fields)
        return Tree(*arrays, table.ravel())  # type: ignore[call-arg]

    @property
    def _lower(self) -> Lower:
        arrays = (self._store.arrays[name] for name in Lower._fields[:-2])
        return Lower(*arrays, self._recent, self._scores)  # type: ignore[call-arg]

    def _make_room(self, extra: dict[int, int] | None = None, *, must: bool = False) -> bool:
        fits = self._store.make_room(extra, must=must)
        if self._slots != self._store.arrays["table"].size:
            self._slots = self._store.arrays["table"].size
            rehash(self._tree, int(self.counts[at.NODES]))
        return fits

    def _seed(self, graph: PolicyGraph, values: Floats) -> None:
        """Give each block its part of each of the graph's vectors."""
        first, following = self._partition.first, self._partition.following
        n_nodes, n_blocks = len(graph), self._blocks.size
        count, size = n_nodes * n_blocks, n_nodes * int(first[-1])
        self._make_room({at.VECTORS: count, at.VALUES: size}, must=True)
        self.counts[at.VECTORS], self.counts[at.VALUES] = count, size
        vectors = self._store.used("vectors")
        vectors["block"], node = np.divmod(np.arange(count), n_nodes)
        vectors["action"] = graph.actions[node]
        vectors["start"] = n_nodes * first[vectors["block"]]
        vectors["start"] += node * self._blocks["size"][vectors["block"]]
        stored = self._store.arrays["values"]
        for low, high in zip(first[:-1].tolist(), first[1:].tolist(), strict=True):
            stored[n_nodes * low : n_nodes * high] = values[:, low:high].ravel()
        onward = following[:, graph.actions]
        successors = np.where(onward < 0, -1, onward * n_nodes + graph.complete())
        self._store.used("successors")[:] = successors.reshape(count, -1)
        usual = int(values.sum(axis=1).argmax())
        self._recent[:] = np.where(following < 0, -1, following * n_nodes + usual)
        self._retile(np.arange(count))

    def _plant_roots(self) -> None:
        chances, beliefs = self._model._roots
        size = sum(belief.states.size for belief in beliefs)
        self._make_room(
            {at.NODES: chances.size, at.STORED: chances.size, at.ENTRIES: size}, must=True
        )
        place = np.empty(self._model.n_states, np.uint32)
        place[self._partition.order] = np.arange(place.size)
        tree, upper = self._tree, self._upper
        for root, chance, (states, weights) in zip(self._roots, chances, beliefs, strict=True):
            block = int(np.searchsorted(self._partition.first, place[states[0]], "right")) - 1
            node = node_for(place[states], weights, block, -1, True, tree, upper.dense, self.counts)
            root["chance"], root["node"] = chance, node
            tree.nodes["upper"][node] = (weights @ upper.informed[place[states]]).max()
        self._catch_up(self._roots["node"], lambda: False)

    def bounds(self) -> tuple[float, float]:
        nodes, chances = self._store.arrays["nodes"][self._roots["node"]], self._roots["chance"]
        return float(chances @ nodes["lower"]), float(chances @ nodes["upper"])

    def advance(
        self, work: int, trials: int, style: int, ambition: float, goal: float, noise: float
    ) -> bool:
        """Search until so much more work or so many trials are done. False if memory is full."""
        last_work = int(self.counts[at.WORK]) + work
        while not search(
            Scene(
                self._dynamics,
                self._tree,
                self._lower,
                self._upper,
                self._walk,
                self._out,
                self.counts,
            ),
            *(self._store.limits, last_work, trials, style, ambition, goal, noise),
        ):
            if not self._make_room():
                return False
        return True

    def spread(self, worthwhile: float, stop: Callable[[], bool]) -> None:
        """Sweep the upper bound while that gains enough, within a tenth of all the work."""
        counts, (n_actions, discount) = self.counts, (self._model.n_actions, self._model.discount)
        while self._spread_work < counts[at.WORK] // 10 and not stop():
            began = int(counts[at.WORK])
            gain = spread_gains(self._tree, self._upper.points, n_actions, discount, counts)
            self._spread_work += int(counts[at.WORK]) - began + 5_000
            if gain <= worthwhile:
                return

    def tidy(self, stop: Callable[[], bool]) -> None:
        """Once the bounds have grown enough, drop the parts of them that no belief uses."""
        size = int(self.counts[at.TILES] * LANES + self.counts[at.POINTS])
        if size < self._tidy_at + 256:
            return
        stored = np.flatnonzero(self._store.used("nodes")["start"] >= 0)
        if not self._catch_up(stored, stop):
            return
        used = np.zeros(self.counts[at.VECTORS], np.bool_)
        used[self._store.arrays["nodes"]["best"][stored]] = True
        # A block that no trial has entered keeps all that it has.
        home, served = self._store.used("vectors")["block"], np.zeros(self._blocks.size, np.bool_)
        served[home[used]] = True
        used |= ~served[home]
        active: Ints = np.flatnonzero(used)
        if self.counts[at.VALUES] > self._collect_at + min(
            _FEWEST_COLLECTED, self._most_bytes / 128
        ):
            active = self._collect(active, stop)
            self._collect_at = 2 * int(self.counts[at.VALUES])
        self._retile(active)
        self._thin_points()
        self._tidy_at = int(1.5 * (self.counts[at.TILES] * LANES + self.counts[at.POINTS]))

    def _catch_up(self, nodes: Ints, stop: Callable[[], bool]) -> bool:
        done, nodes = 0, nodes.astype(np.int64)
        while done < nodes.size:
            if stop():
                return False
            done += _raise_all(nodes[done:], self._tree, self._lower, self._blocks, self.counts)
        return True

    def _retile(self, active: Ints) -> None:
        per_block = np.bincount(
            self._store.arrays["vectors"]["block"][active], minlength=self._blocks.size
        )
        tiles = -(-per_block // LANES)
        self.counts[at.TILES] = self.counts[at.TILE_VALUES] = 0
        self._blocks["last_tile"] = -1
        entries = LANES * int(tiles @ self._blocks["size"])
        self._make_room({at.TILES: int(tiles.sum()), at.TILE_VALUES: entries}, must=True)
        enlist(active.astype(np.int32), self._lower, self._blocks, self.counts)

    def _collect(self, active: Ints, stop: Callable[[], bool]) -> Ints:
        """Forget the vectors that no plan needs, and return the new numbers of the active ones."""
        lower, count = self._lower, int(self.counts[at.VECTORS])
        wanted = np.concatenate([active, self._recent[self._recent >= 0]])
        fate = stand_ins(lower, self._blocks, count, wanted, 0.0, self.counts[at.WORK] / 50, stop)
        kept = np.flatnonzero(fate == np.arange(count))
        number = renumbering(fate, kept)
        vectors = lower.vectors[kept]
        sizes = self._blocks["size"][vectors["block"]].astype(np.int64)
        starts, places = vectors["start"].copy(), np.cumsum(sizes) - sizes
        copy_entries(lower.values, starts, sizes, lower.values, places, np.ones_like(sizes), 0.0)
        vectors["start"] = places
        lower.vectors[: kept.size] = vectors
        lower.successors[: kept.size] = number[lower.successors[kept]]
        self.counts[at.VECTORS], self.counts[at.VALUES] = kept.size, sizes.sum()
        self._recent[:] = number[self._recent]
        nodes = self._store.used("nodes")
        nodes["best"] = number[nodes["best"]]
        lost = nodes["best"] < 0
        nodes["lower"][lost] = -np.inf
        older = np.append(0, np.cumsum(fate == np.arange(count))).astype(np.int32)
        nodes["seen_vectors"] = np.where(lost, 0, older[nodes["seen_vectors"]])
        return np.unique(number[active])

    def _thin_points(self) -> None:
        """Drop the points that were replaced, and lower the corners to those of sure beliefs."""
        points, nodes = self._store.used("points"), self._store.used("nodes")
        alive, corners = points["gain"] > 0, self._upper.corners
        sure = alive & (points["size"] == 1)
        np.minimum.at(corners, points["peak"][sure], points["value"][sure])
        nodes["point"][points["node"]] = -1
        older = np.append(0, np.cumsum(alive & ~sure)).astype(np.int32)
        nodes["seen_points"] = 0 if sure.any() else older[nodes["seen_points"]]
        live = points[alive & ~sure]
        points[: live.size] = live
        self.counts[at.POINTS] = live.size
        self._blocks["last_point"] = -1
        _relink(points[: live.size], self._tree, corners, self._blocks, bool(sure.any()))

    def policy(
        self, margin: float, less: float, floor: float, hurry: Callable[[], bool]
    ) -> tuple[Vectors, PolicyGraph]:
        """Return the vectors that the start needs, each lowered by ``less``, and their graph.

        Args:
            margin: How much worse than a vector its stand-in may be.
            floor: No more than any policy earns from any state.
        """
        lower, count, partition = self._lower, int(self.counts[at.VECTORS]), self._partition
        firsts = self._store.arrays["nodes"]["best"][self._roots["node"]]
        work = self.counts[at.WORK] / 20 + 1e5
        fate = stand_ins(lower, self._blocks, count, firsts, margin, work, hurry)
        kept = np.flatnonzero(fate == np.arange(count))[::-1]
        kept = kept[np.argsort(lower.vectors["block"][kept], kind="stable")]
        number, vectors = renumbering(fate, kept), lower.vectors[kept]
        # The states that cannot be reached make one more block, with no vectors.
        widths = np.diff(partition.first, append=self._model.n_states)
        home, per_block = vectors["block"], np.bincount(vectors["block"], minlength=widths.size)
        first, offset = (
            np.append(0, per_block.cumsum()),
            np.append(0, (per_block * widths).cumsum()),
        )
        values, places = np.empty(offset[-1]), offset[home] + np.arange(kept.size) - first[home]
        starts = vectors["start"].copy()
        copy_entries(lower.values, starts, widths[home], values, places, per_block[home], less)
        block = np.empty(self._model.n_states, np.int32)
        block[partition.order] = np.repeat(np.arange(widths.size), widths)
        place = np.empty(block.size, np.uint32)
        place[partition.order] = np.arange(block.size) - np.repeat(partition.first, widths)
        actions: Actions = vectors["action"].copy()
        start = tuple(number[firsts].tolist())
        return (
            Vectors(block, place, widths.size, first, offset, values, actions, floor - less),
            PolicyGraph(actions, number[lower.successors[kept]], start if start[1:] else start[0]),
        )


@kernel
def _raise_all(numbers: Ints, tree: Tree, lower: Lower, blocks: Records, counts: Ints) -> int:
    """Bring stored nodes up to date with the vectors, for a while; return how many."""
    keep_compact()
    pause = counts[at.WORK] + 2_000_000
    for done in range(numbers.size):
        node = tree.nodes[numbers[done]]
        states, weights = entries(tree, numbers[done])
        raise_lower(node, states, weights, lower, blocks[node.block], counts)
        if counts[at.WORK] > pause:
            return done + 1
    return numbers.size


@kernel
def _relink(points: Records, tree: Tree, corners: Floats, blocks: Records, moved: bool) -> None:
    keep_compact()
    for number in range(points.size):
        point = points[number]
        if moved:
            point.gain = -point.value
            for entry in range(point.start, point.start + point.size):
                point.gain += tree.weights[entry] * corners[tree.states[entry]]
        node = tree.nodes[point.node]
        point.previous = blocks[node.block].last_point
        node.point = blocks[node.block].last_point = number
