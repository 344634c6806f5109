"""Storm's explicit DRN format, for MDPs."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Bools
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.core.run import interruptibly
from valuefn.formats.drn_scanner import EXPECTED, Body, scan
from valuefn.mdp.build.listed import END, Listing, stage_from_listing
from valuefn.mdp.build.names import Names
from valuefn.mdp.build.revision import Origin
from valuefn.mdp.criterion import Criterion
from valuefn.mdp.graph.end_components import end_components
from valuefn.mdp.model import MDP
from valuefn.mdp.problem import Problem
from valuefn.mdp.storage import Stage

_MOST_BYTES = 2**34  # keeps every count within 32 bits


class _Header(NamedTuple):
    reward_models: list[str]
    n_states: int
    n_choices: int
    end: int


def read_drn(
    path: str | os.PathLike[str],
    *,
    reward: str | None = None,
    target: str | None = None,
    minimize: bool | None = None,
    discount: float | None = None,
    horizon: int | None = None,
    average: bool = False,
) -> MDP:
    """Read the expected total of ``reward`` until ``target``, or else the chance of reaching it.

    As in Storm, the total of a policy that may miss the target is infinite.
    """
    is_plain = discount is None and horizon is None and not average
    criterion = Criterion.checked(1 if is_plain else discount, horizon, average)
    text = _read(path)
    header = _read_header(text, path)
    if reward is not None and reward not in header.reward_models:
        raise ModelError(f"{path} has no reward model {reward!r}. It has {header.reward_models}.")
    wanted = -1 if reward is None else header.reward_models.index(reward)
    body = _read_body(text, header, target or "", wanted, path)
    if target is not None and not body.is_target.any():
        raise ModelError(
            f"{path} has no state labelled {target!r}. Its labels are {_labels(text)}."
        )
    if target is None and reward is None:
        raise ModelError(
            f"Say what to optimise in {path}: a reward model from {header.reward_models}, "
            f"a target from {_labels(text)}, or both."
        )
    if minimize is None:
        raise ModelError(f"Say whether to minimize or maximize: {path} does not.")

    names = Names(
        Labels.checked(None, header.n_states, "state"),
        Labels.checked(None, int(body.pair_actions.max()) + 1, "action"),
        bool(minimize),
    )
    stage = _reaching(body, names) if reward is None else _earning(body, names)
    if reward is not None and target is not None and criterion.is_total:
        if minimize:
            criterion = Criterion.checked(1, None, must_end=True)
        else:
            _reward_missing(stage)
    start = body.is_initial / body.is_initial.sum() if body.is_initial.any() else None
    final = body.is_target if reward is None and horizon is not None else None
    tailored = reward is None or (target is not None and criterion.is_total and not minimize)
    origin = Origin.listing(stage)._replace(tailored=tailored)
    return MDP._of(Problem.checked((stage,), names, criterion, start, final), origin)


def _read(path: str | os.PathLike[str]) -> bytes:
    try:
        if os.path.getsize(path) > _MOST_BYTES:
            raise ModelError(f"{path} is over the limit of {_MOST_BYTES // 2**30} GiB.")
        text = Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}") from None
    return text if text.endswith(b"\n") else text + b"\n"


def _fault(path: object, text: bytes, at: int, expected: str) -> ModelError:
    begin, number = text.rfind(b"\n", 0, at) + 1, text.count(b"\n", 0, at) + 1
    line = text[begin : begin + 80].split(b"\n")[0].decode(errors="replace").strip()
    return ModelError(f"{path}, line {number}: expected {expected}, but found {line!r}.")


def _read_header(text: bytes, path: object) -> _Header:
    marker = re.search(rb"^[ \t]*@model[ \t\r]*\n", text, re.MULTILINE)
    if marker is None:
        raise _fault(path, text, len(text) - 1, "a line '@model' before the end, in UTF-8")
    sections = {
        match[1]: (re.sub(rb"//.*", b"", match[2]).decode(errors="replace").split(), match.start())
        for match in re.finditer(rb"^[ \t]*@(\w+):?([^@]*)", text[: marker.start()], re.MULTILINE)
    }

    def word(name: bytes) -> tuple[str, int]:
        words, at = sections.get(name, ([], marker.start()))
        if not words:
            raise _fault(path, text, at, f"@{name.decode()} and its value")
        return " ".join(words), at

    def count(name: bytes) -> int:
        value, at = word(name)
        if not re.fullmatch(r"[1-9]\d{0,11}", value, re.ASCII):
            raise _fault(path, text, at, f"a positive count after @{name.decode()}")
        if int(value) > len(text) // 8:
            raise _fault(path, text, len(text) - 1, f"{value} entries, as @{name.decode()} says")
        return int(value)

    kind, _ = word(b"type")
    if kind != "MDP":
        raise ModelError(f"{path} holds a model of type {kind}. Only MDP can be read.")
    for name in b"parameters", b"placeholders":
        if sections.get(name, ([], 0))[0]:
            raise ModelError(f"{path} has {name.decode()}. Only plain numbers can be read.")
    rewards = sections.get(b"reward_models", ([], 0))[0]
    return _Header(rewards, count(b"nr_states"), count(b"nr_choices"), marker.end())


def _read_body(text: bytes, header: _Header, target: str, wanted: int, path: object) -> Body:
    n_states, n_pairs, most = header.n_states, header.n_choices, len(text) // 4
    body = Body(
        is_initial=np.zeros(n_states, np.bool_),
        is_target=np.zeros(n_states, np.bool_),
        pair_states=np.empty(n_pairs, np.uint32),
        pair_actions=np.empty(n_pairs, np.int32),
        pair_rewards=np.empty(n_pairs),
        starts=np.zeros(n_pairs + 1, np.uint32),
        targets=np.empty(most, np.int32),
        probabilities=np.empty(most),
    )
    letters, label = (np.frombuffer(data, np.uint8) for data in (text, target.encode() or b"\n"))
    arguments = letters, header.end, label, wanted, len(header.reward_models), *body
    fault, at, *counts = interruptibly(len(text) // 4, scan, *arguments)
    if fault:
        raise _fault(path, text, at, EXPECTED[fault])
    if counts != [n_states, n_pairs]:
        raise _fault(path, text, at, f"{n_states} states and {n_pairs} actions before the end")
    size = body.starts[-1]
    return body._replace(targets=body.targets[:size], probabilities=body.probabilities[:size])


def _labels(text: bytes) -> list[str]:
    tails = set(re.findall(rb"^[ \t]*state +\d+ *(?:\[[^]\n]*\])?(.*)", text, re.MULTILINE))
    words = {word.strip(b'"') for tail in tails for word in re.findall(rb'"[^"]*"|\S+', tail)}
    return sorted(word.decode(errors="replace") for word in words)


def _earning(body: Body, names: Names) -> Stage:
    rewards = np.where(body.is_target[body.pair_states], 0.0, body.pair_rewards)
    pairs = body.pair_states, body.pair_actions, body.starts, body.targets, body.probabilities
    return stage_from_listing(Listing(*pairs, pair_rewards=rewards), body.is_target, names)


def _reaching(body: Body, names: Names) -> Stage:
    """Any action in a target earns 1 and ends, so that the value there is 1 too."""
    arrived: Bools = body.is_target[body.pair_states]
    targets = np.where(np.repeat(arrived, np.diff(body.starts)), np.int32(END), body.targets)
    pairs = body.pair_states, body.pair_actions, body.starts, targets, body.probabilities
    listing = Listing(*pairs, pair_rewards=arrived.astype(np.float64))
    return stage_from_listing(listing, np.zeros_like(body.is_target), names)


def _reward_missing(stage: Stage) -> None:
    """Make every way to avoid the target for ever earn something, and so earn without end."""
    pairs = stage.pairs
    everywhere = np.ones(pairs.row.size, np.bool_), np.zeros(pairs.n_states, np.uint32)
    stage.rewards[end_components(pairs, *everywhere).inside & (stage.rewards <= 0)] = 1.0
