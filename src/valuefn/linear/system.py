"""The linear system with Gaussian noise, which every solver of the family takes."""

from __future__ import annotations

from enum import Enum
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.linear.stacks import (
    Checked,
    as_covariances,
    as_matrices,
    as_vectors,
    require_constant,
    require_steps,
    shown,
    zeros,
)


class Unchanged(Enum):
    """The default of each argument of ``replace``, where None means "remove"."""

    KEEP = "keep"


KEEP = Unchanged.KEEP
Change = ArrayLike | None | Unchanged


def names_given(names: tuple[str, ...], arguments: tuple[object, ...]) -> set[str]:
    return {name for name, value in zip(names, arguments) if value is not None}  # noqa: B905


def changed(stacks: Any, given: set[str], changes: tuple[object, ...]) -> dict[str, Any]:
    """Return the arguments that rebuild a named tuple of stacks, with ``changes`` made."""
    return {
        name: new if new is not KEEP else Checked(old) if name in given else None
        for name, old, new in zip(stacks._fields, stacks, changes, strict=True)
    }


class Stacks(NamedTuple):
    """A system as kernels read it. Whatever was not given is zero, or has no rows or columns."""

    A: Floats
    B: Floats
    C: Floats
    offset: Floats
    process_noise: Floats
    observation_noise: Floats
    initial_mean: Floats
    initial_cov: Floats


class LinearSystem:
    """``x[t+1] = A x[t] + B u[t] + offset + w[t]`` and ``y[t] = C x[t] + v[t]``.

    Any of the first six arguments may have a leading axis for the step. A covariance may be
    singular, and may be given as a number or a vector for its diagonal. Each argument is also a
    read-only attribute. ``B`` and ``C`` are None if not given, and the others are then zero.

    Args:
        A: ``(n, n)``, for ``n`` states.
        B: ``(n, m)``, for ``m`` actions.
        C: ``(p, n)``, for ``p`` sensors.
        offset: ``(n,)``.
        process_noise: The covariance of ``w``.
        observation_noise: The covariance of ``v``.
        initial_mean: The mean of ``x[0]``, before ``y[0]`` is used.
        initial_cov: Its covariance. The default of zero says that ``x[0]`` is known.

    Examples:
        >>> LinearSystem([[1, 0.1], [0, 1]], [0, 0.1], [1, 0], observation_noise=0.01)
        LinearSystem: 2 states, 1 action, 1 sensor
    """

    __slots__ = ("_given", "_independence", "_stacks", "_steps")

    def __init__(
        self,
        A: ArrayLike,
        B: ArrayLike | None = None,
        C: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        process_noise: ArrayLike | None = None,
        observation_noise: ArrayLike | None = None,
        initial_mean: ArrayLike | None = None,
        initial_cov: ArrayLike | None = None,
    ) -> None:
        a = as_matrices(A, "A", "n", "n", "it must be square")
        n = a.shape[1]
        if n == 0:
            raise ModelError("A is empty, but a system needs at least one state.")
        why = f"A has {n} rows"
        b = zeros(n, 0) if B is None else as_matrices(B, "B", n, "m", why)
        c = zeros(0, n) if C is None else as_matrices(C, "C", "p", n, why)
        p = c.shape[1]
        shift = mean = zeros(1, n)
        w = cov = zeros(n, n)
        v, self._independence = zeros(p, p), 0.0
        if offset is not None:
            shift = as_vectors(offset, "offset", n, why)
        if process_noise is not None:
            w, _ = as_covariances(process_noise, "process_noise", n, why)
        if observation_noise is not None:
            if C is None:
                raise ModelError("observation_noise was given without C, which says what is seen.")
            v, self._independence = as_covariances(
                observation_noise, "observation_noise", p, f"C has {p} rows"
            )
        if initial_mean is not None:
            mean = as_vectors(initial_mean, "initial_mean", n, why)
            require_constant(mean, "initial_mean", f"it must have shape ({n},)")
        if initial_cov is not None:
            cov, _ = as_covariances(initial_cov, "initial_cov", n, why)
            require_constant(cov, "initial_cov", f"it must have shape ({n}, {n})")
        self._stacks = Stacks(a, b, c, shift, w, v, mean, cov)
        self._steps = max(len(a), len(b), len(c), len(shift), len(w), len(v))
        given = (A, B, C, offset, process_noise, observation_noise, initial_mean, initial_cov)
        self._given = names_given(Stacks._fields, given)

    @classmethod
    def _trusting(cls, stacks: Stacks, given: set[str]) -> LinearSystem:
        """Wrap stacks that need no checks, and that have no sensors."""
        system = cls.__new__(cls)
        system._stacks, system._given, system._independence = stacks, given, 0.0
        system._steps = 1
        return system

    @classmethod
    def from_continuous(
        cls,
        A: ArrayLike,
        B: ArrayLike | None = None,
        C: ArrayLike | None = None,
        *,
        dt: float,
        offset: ArrayLike | None = None,
        process_noise: ArrayLike | None = None,
        observation_noise: ArrayLike | None = None,
        initial_mean: ArrayLike | None = None,
        initial_cov: ArrayLike | None = None,
    ) -> LinearSystem:
        """Sample ``dx/dt = A x + B u + offset + w`` exactly, with ``u`` held for each ``dt``.

        ``process_noise`` is the intensity of the white noise ``w``, a covariance per unit of
        time. ``observation_noise`` is the covariance of one sample, and stays as it is.
        """
        from valuefn.linear.conversion import sample

        rates = cls(
            A,
            B,
            C,
            offset=offset,
            process_noise=process_noise,
            observation_noise=observation_noise,
            initial_mean=initial_mean,
            initial_cov=initial_cov,
        )
        return sample(rates, dt)

    @classmethod
    def from_state_space(cls, model: Any, *, dt: float | None = None) -> LinearSystem:
        """Convert a ``StateSpace`` of python-control or SciPy. A continuous one needs ``dt``."""
        from valuefn.linear.conversion import from_state_space

        return from_state_space(model, dt)

    def to_control(self, dt: float | None = None) -> Any:
        """Return a discrete ``control.StateSpace``, which has no place for the noise."""
        import control

        from valuefn.linear.conversion import state_space

        return control.ss(*state_space(self), True if dt is None else dt)

    def to_scipy(self, dt: float | None = None) -> Any:
        """Return a discrete ``scipy.signal.StateSpace``, which has no place for the noise."""
        from scipy.signal import StateSpace

        from valuefn.linear.conversion import state_space

        return StateSpace(*state_space(self), dt=True if dt is None else dt)

    def replace(
        self,
        *,
        A: ArrayLike | Unchanged = KEEP,
        B: Change = KEEP,
        C: Change = KEEP,
        offset: Change = KEEP,
        process_noise: Change = KEEP,
        observation_noise: Change = KEEP,
        initial_mean: Change = KEEP,
        initial_cov: Change = KEEP,
    ) -> LinearSystem:
        """Return a variant that shares what is unchanged. None removes an argument."""
        changes = (A, B, C, offset, process_noise, observation_noise, initial_mean, initial_cov)
        return LinearSystem(**changed(self._stacks, self._given, changes))

    @property
    def n_states(self) -> int:
        return int(self._stacks.A.shape[1])

    @property
    def n_actions(self) -> int:
        return int(self._stacks.B.shape[2])

    @property
    def n_observations(self) -> int:
        """The number of sensors: the rows of ``C``."""
        return int(self._stacks.C.shape[1])

    @property
    def A(self) -> Floats:
        return shown(self._stacks.A)

    @property
    def B(self) -> Floats | None:
        return shown(self._stacks.B) if "B" in self._given else None

    @property
    def C(self) -> Floats | None:
        return shown(self._stacks.C) if "C" in self._given else None

    @property
    def offset(self) -> Floats:
        return shown(self._stacks.offset, vector=True)

    @property
    def process_noise(self) -> Floats:
        return shown(self._stacks.process_noise)

    @property
    def observation_noise(self) -> Floats:
        return shown(self._stacks.observation_noise)

    @property
    def initial_mean(self) -> Floats:
        return shown(self._stacks.initial_mean, vector=True)

    @property
    def initial_cov(self) -> Floats:
        return shown(self._stacks.initial_cov)

    def _check_steps(self, moves: int, observations: int | None, reason: str) -> None:
        """Time axes must cover ``moves`` transitions and the observations, and one more at most."""
        A, B, C, offset, W, V, _, _ = self._stacks
        for name, stack in (("A", A), ("B", B), ("offset", offset), ("process_noise", W)):
            if len(stack) > 1:
                require_steps(stack, name, moves, moves + 1, reason)
        if observations is not None and len(C) + len(V) > 2:
            require_steps(C, "C", observations, moves + 1, reason)
            require_steps(V, "observation_noise", observations, moves + 1, reason)

    def _check_constant(self, names: tuple[str, ...], reason: str) -> None:
        for name in names:
            require_constant(getattr(self._stacks, name), name, reason)

    def __repr__(self) -> str:
        varying = f", varying over {self._steps:,} steps" if self._steps > 1 else ""
        return f"LinearSystem: {self._sizes()}{varying}"

    def _sizes(self) -> str:
        counts = {"state": self.n_states, "action": self.n_actions, "sensor": self.n_observations}
        return ", ".join(f"{k} {noun}{'s' * (k > 1)}" for noun, k in counts.items() if k)


def require_system(system: object, *, sensors: bool = False) -> None:
    if not isinstance(system, LinearSystem):
        raise TypeError(f"Expected a valuefn.LinearSystem, not {type(system).__name__}.")
    if sensors and not system._stacks.C.size:
        raise ModelError(
            "The system has no C, so nothing is observed. "
            "Add sensors with system.replace(C=..., observation_noise=...)."
        )
