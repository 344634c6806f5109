"""Find the quickest way to step through whatever the user has given."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from valuefn.core.simulator import Simulator
from valuefn.core.transitions import Transitions
from valuefn.features import Features
from valuefn.features.boxes import BoxFeatures
from valuefn.implicit.model import ImplicitMDP
from valuefn.learn.sources.adapter import adapt
from valuefn.learn.sources.implicit import open_implicit
from valuefn.learn.sources.jitted import JittedSource
from valuefn.learn.sources.live import LiveSource, LoggedSource
from valuefn.learn.sources.source import Source, negligible_after
from valuefn.learn.sources.stored import StoredSource
from valuefn.learn.sources.streams import open_stream
from valuefn.mdp.model import MDP

if TYPE_CHECKING:
    from valuefn.learn.agent import Agent


def open_source(
    given: Any,
    features: Features | None,
    discount: float | None,
    rng: np.random.Generator,
    like: Agent | None = None,
) -> Source:
    if isinstance(given, MDP):
        return StoredSource(given)
    if isinstance(given, ImplicitMDP):
        return open_implicit(given, features, discount, rng)
    if isinstance(given, Transitions):
        return LoggedSource(given, like)
    if not isinstance(given, Simulator):
        return LiveSource(open_stream(given, rng))
    in_kernel = features is None or isinstance(features, BoxFeatures) or given.n_states
    if in_kernel and (adapter := adapt(given)) is not None:
        return JittedSource(given, adapter, rng)
    discount = given.discount if discount is None else discount
    cut = None if discount is None else max(negligible_after(discount), 2)
    return LiveSource(open_stream(given, rng, cut))
