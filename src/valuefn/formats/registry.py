"""Which function reads or writes each kind of file. They are imported only when needed."""

from __future__ import annotations

import importlib
import os
from typing import Any, NamedTuple

from valuefn.core.errors import ModelError
from valuefn.formats.disk import Path, reading, suffix
from valuefn.formats.options import CRITERION, Options

_MODEL = (*CRITERION, "start", "terminal", "final_values")
_TABLES = ".csv", ".tsv", ".xlsx", ".parquet"


class Reader(NamedTuple):
    """``function(path, options)`` in this package, and the options that apply to it."""

    function: str
    options: tuple[str, ...]
    noun: str


class Writer(NamedTuple):
    """``function(item, path)`` in this package, for the class of that name and its subclasses."""

    function: str
    class_name: str
    endings: tuple[str, ...]


_TABLE = Reader("table.read_model", (*_MODEL, "rewards", "sheet"), "a table")
_READERS = {
    ".npz": Reader("saved.kinds.read", _MODEL, "a saved file"),
    ".drn": Reader("drn_options.read", (*_MODEL, "reward", "target", "minimize"), "a DRN file"),
    ".pomdp": Reader("pomdp.text.read", _MODEL, "a .pomdp file"),
    ".mdp": Reader("pomdp.text.read", _MODEL, "a .mdp file"),
    ".pomdpx": Reader("pomdp.factored.read", ("discount", "horizon", "start"), "a .pomdpx file"),
}
_READERS |= {f"{ending}.gz": _READERS[ending] for ending in (".pomdp", ".mdp", ".pomdpx")}
_SAVED = Writer("saved.kinds.write", "object", (".npz",))
_WRITERS = (
    Writer("table_export.write_model", "MDP", _TABLES),
    Writer("results.write_policy", "MDPSolution", _TABLES),
    Writer("results.write_policy_json", "MDPSolution", (".json",)),
    Writer("log_table.write_estimate", "Estimate", _TABLES),
    Writer("results.write_tabulated", "Tabulated", _TABLES),
    Writer("results.write_tabulated", "LearnedPolicy", _TABLES),
    Writer("results.write_tabulated_json", "ImplicitSolution", (".json",)),
    Writer("results.write_tabulated_json", "ApproximateSolution", (".json",)),
    Writer("results.write_trajectory", "Trajectory", _TABLES),
    Writer("results.write_returns", "Simulation", _TABLES),
    Writer("results.write_returns_json", "Simulation", (".json",)),
    Writer("results.write_steps", "Transitions", _TABLES),
    Writer("pomdp.writing.write_model", "POMDP", (".pomdp", ".pomdp.gz")),
    Writer("pomdp.writing.write_model", "MDP", (".mdp", ".mdp.gz", ".pomdp", ".pomdp.gz")),
    Writer("pomdp.policies.write_alpha", "POMDPSolution", (".alpha",)),
    Writer("pomdp.policies.write_graph", "POMDPSolution", (".pg",)),
    Writer("pomdp.policies.write_policy", "POMDPSolution", (".policy",)),
    Writer("pomdp.policies.write_json", "POMDPEvaluation", (".json",)),
)


def is_table(path: Path) -> bool:
    """Whether a file is taken for a table, as is any that has no other format's ending."""
    return suffix(path) not in _READERS


def read(path: Path, options: Options) -> Any:
    reader = _READERS.get(suffix(_as_path(path)), _TABLE)
    for name in options.given():
        if name not in reader.options:
            raise ModelError(f"{os.fspath(path)} is {reader.noun}, to which {name} does not apply.")
    with reading(path) as text:
        return _function(reader.function)(text, options)


def write(item: object, path: Path) -> None:
    _function(find_writer(type(item), _as_path(path)).function)(item, os.fspath(path))


def find_writer(kind: type, path: Path) -> Writer:
    names = [ancestor.__name__ for ancestor in kind.__mro__]
    able = [writer for writer in _WRITERS if writer.class_name in names]
    for writer in able:
        if suffix(path) in writer.endings:
            return writer
    if _function("saved.kinds.kind_of")(kind) is not None:
        if suffix(path) in _SAVED.endings:
            return _SAVED
        able.insert(0, _SAVED)
    endings = ", ".join(dict.fromkeys(ending for writer in able for ending in writer.endings))
    remedy = f"the name must end in {endings}" if able else "there is no file format. Pickle it"
    raise ModelError(f"Cannot write {os.fspath(path)}: for this {kind.__name__}, {remedy}.")


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Expected a path, not {type(path).__name__}.")
    return path


def _function(name: str) -> Any:
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(f"valuefn.formats.{module}"), function)
