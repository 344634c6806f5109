"""Importing NumPy and Numba takes half a second, so a public name is loaded when first used."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any


def lazy_names(
    package: dict[str, Any], homes: dict[str, list[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return ``__getattr__`` and ``__dir__``, given the package's globals and each module's names.

    A name in ``__all__`` that has no home is a subpackage.
    """

    def find(name: str) -> Any:
        if name not in package["__all__"]:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        home = next((home for home, names in homes.items() if name in names), None)
        module = importlib.import_module(f"{package['__name__']}.{home or name}")
        package[name] = getattr(module, name) if home else module
        return package[name]

    return find, lambda: sorted(package["__all__"])
