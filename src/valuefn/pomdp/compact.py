"""A hint to the compiler, for kernels whose loops are short or jump about in memory."""

from __future__ import annotations

from typing import Any

from valuefn.core.jit import instructions


def _mark(context: Any, builder: Any) -> Any:
    builder.function.attributes.add("optsize")
    return context.get_dummy_value()


@instructions(_mark)
def keep_compact() -> None:
    """Spare the calling kernel the unrolling and vectorising that would only slow its compiling."""
