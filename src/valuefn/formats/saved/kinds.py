"""The kinds of thing that can be saved. Each family describes its own."""

from __future__ import annotations

import contextlib
import importlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from valuefn.core.errors import ModelError
from valuefn.formats.options import CRITERION, Options
from valuefn.formats.saved.archive import read_archive, write_archive
from valuefn.formats.saved.record import Damaged, Record

#: The package of a family's classes, and the module that has their ``KINDS``.
_FAMILIES = {
    "approximate": "valuefn.formats.saved.approximate",
    "implicit": "valuefn.formats.saved.implicit",
    "linear": "valuefn.formats.saved.linear",
    "mdp": "valuefn.formats.saved.budgets",
    "nonlinear": "valuefn.formats.saved.nonlinear",
    "pomdp": "valuefn.formats.saved.pomdp",
}


class Kind(NamedTuple):
    """How to store one class.

    Attributes:
        name: "family.what", for ever.
        describe: Gives JSON values and arrays, in dicts and lists.
        restore: Checks that description and builds the object.
    """

    name: str
    of: type
    describe: Callable[[Any], dict[str, Any]]
    restore: Callable[[Record], Any]


def kind_of(cls: type) -> Kind | None:
    for ancestor in cls.__mro__:
        family = ancestor.__module__.removeprefix("valuefn.").partition(".")[0]
        for kind in _kinds_of(family):
            if kind.of is ancestor:
                return kind
    return None


def describe(item: Any) -> dict[str, Any]:
    """Describe anything that has a kind, such as the model inside a solution."""
    kind = kind_of(type(item))
    assert kind is not None
    return {"kind": kind.name, **kind.describe(item)}


def restore(record: Record, expected: type = object) -> Any:
    name = record.get("kind", str)
    for kind in _kinds_of(name.partition(".")[0]):
        if kind.name == name:
            record.require(issubclass(kind.of, expected), "kind", f"cannot be {name!r} here")
            return kind.restore(record)
    raise Damaged(f"it holds a {name!r}, which only a newer valuefn may know")


def write(item: Any, path: str) -> None:
    write_archive(describe(item), path)


@contextlib.contextmanager
def naming_damage(path: str) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        raise ModelError(f"{path} is damaged, or was not saved by valuefn: {error}.") from None


def read(path: str, options: Options) -> Any:
    with naming_damage(path):
        record = read_archive(path)
        try:
            item = restore(record)
        except ModelError as error:  # a constructor has refused what the file holds
            raise Damaged(str(error).rstrip(".")) from None
    changes = options.given()
    if not changes:
        return item
    if not hasattr(item, "replace"):
        raise ModelError(
            f"{path} holds a solution, which is for its own model, so {', '.join(changes)} "
            "cannot be changed."
        )
    for name in changes.keys() - inspect.signature(item.replace).parameters:
        raise ModelError(f"{path} holds a {type(item).__name__}, to which {name} does not apply.")
    keeps_discount = hasattr(item, "observations")  # as when a POMDP is read from its own formats
    if options.has_criterion and len(getattr(item, "stages", ())) <= 1 and not keeps_discount:
        # A criterion is given whole, as for a table: a new horizon does not keep the old discount.
        changes |= {name: getattr(options, name) for name in CRITERION if hasattr(item, name)}
    return item.replace(**changes)


def _kinds_of(family: str) -> tuple[Kind, ...]:
    return importlib.import_module(_FAMILIES[family]).KINDS if family in _FAMILIES else ()
