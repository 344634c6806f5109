"""The part of a problem that takes time to build, and that its variants share."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.nonlinear.differences import DifferencedStages
from valuefn.nonlinear.functions import Functions
from valuefn.nonlinear.stages import Stages
from valuefn.nonlinear.verification import Verifier

Derivatives = Literal["exact", "finite_difference"]


class Model:
    """The user's functions, checked and made callable from kernels."""

    def __init__(
        self,
        given: dict[str, Any],
        derivatives: str,
        state: Floats,
        action: Floats,
        parameters: Floats,
        horizon: int,
        bounds: Floats,
        *,
        curvature: bool = True,
    ) -> None:
        if derivatives not in ("exact", "finite_difference"):
            raise ModelError(
                f"derivatives must be 'exact' or 'finite_difference', not {derivatives!r}."
            )
        functions = Functions(given, state, action, parameters)
        self.given, self.derivatives, self.layout = given, derivatives, functions.layout
        self._has_parameters = parameters.size > 0
        self.stages: Stages
        if derivatives == "exact":
            from valuefn.nonlinear.tracing.compiled import CompiledStages

            self.stages = CompiledStages(functions, parameters, curvature=curvature)
            self.precision = float(np.finfo(float).eps)
            self.verifier: Verifier | None = Verifier(functions)
            point = np.concatenate([state, action])
            self.verifier.around(self.stages.addresses, point, horizon, parameters, bounds)
        else:
            self.stages, self.precision = DifferencedStages(functions), functions.precision
            self.verifier = None

    def fits(self, parameters: Floats) -> bool:
        return (parameters.size > 0) == self._has_parameters and self.stages.fits(parameters)
