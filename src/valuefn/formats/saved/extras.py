"""A model's extra columns in a saved file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from valuefn.formats.saved.record import Record
from valuefn.mdp.extras import Extra


def describe_extras(extras: Mapping[str, Extra]) -> list[dict[str, Any]]:
    return [{"name": name, **extra._asdict()} for name, extra in extras.items()]


def restore_extras(model: Record) -> dict[str, Extra]:
    extras = {}
    for record in model.records("extras") if "extras" in model else ():
        keys = record.array("keys", np.int64, None)
        record.require((keys[1:] > keys[:-1]).all(), "keys", "is out of order")
        extras[record.get("name", str)] = Extra(
            keys,
            record.floats("amounts", keys.size),
            record.get("per_outcome", bool),
            record.get("fault", str) if record.has("fault") else None,
        )
    return extras
