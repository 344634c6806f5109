"""A jitted `Simulator` as one native function of a fixed type, which cached kernels call.

Passing the user's functions to a kernel would compile the whole loop again in every process.
The adapter is ``(state, action, rng) -> (reward, terminated)``. It overwrites the vector
``state``, and takes an action of -1 as the call for a first state.
"""

from __future__ import annotations

import ctypes
import functools
import warnings
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.errors import NumbaError
from numba.extending import intrinsic, is_jitted

from valuefn.core.arrays import Floats
from valuefn.core.labels import plain_label
from valuefn.core.simulator import Simulator

_RNG = numba.typeof(np.random.default_rng(0))
_SIGNATURE = types.Tuple((types.float64, types.boolean))(types.float64[::1], types.intp, _RNG)
_RNG_FIELDS = "state", "fnptr_next_uint64", "fnptr_next_uint32", "fnptr_next_double"


class Adapter(NamedTuple):
    """``function`` keeps the code at ``address`` alive. ``example`` has the type of a state."""

    function: Any
    address: int
    example: Any

    @property
    def is_whole(self) -> bool:
        return np.asarray(self.example).dtype.kind in "biu"

    def handle(self, rng: np.random.Generator) -> Any:
        """Return what `call_adapter` needs. It is good only while ``rng`` lives."""
        native = rng.bit_generator.ctypes
        parts = native.state, native.next_uint64, native.next_uint32, native.next_double
        found = (ctypes.cast(part, ctypes.c_void_p).value for part in parts)
        return np.array([self.address, *found], np.uint64)

    def state(self, numbers: Any) -> Any:
        """Return a vector of numbers as the user's functions would have it."""
        example = self.example
        if isinstance(example, np.ndarray):
            return numbers.astype(example.dtype)
        if not isinstance(example, tuple):
            return type(example)(numbers[0])
        fields = (type(field)(x) for field, x in zip(example, numbers.tolist(), strict=True))
        return getattr(example, "_make", tuple)(fields)


def adapt(simulator: Simulator) -> Adapter | None:
    """Return the adapter, or None if the simulator must be run by Python."""
    if not is_jitted(simulator.step):
        return None
    if "_adapter" not in vars(simulator):
        try:
            adapter = _adapt(simulator)
        except (NumbaError, TypeError) as error:
            warnings.warn(f"The simulator runs in Python, which is slower: {error}", stacklevel=4)
            adapter = None
        vars(simulator)["_adapter"] = adapter
    found: Adapter | None = vars(simulator)["_adapter"]
    return found


def _adapt(simulator: Simulator) -> Adapter:
    rng = np.random.default_rng(0)
    example = _widened(simulator.first_state(rng), None)
    for _ in range(2):  # a first state of 0 may well be followed by 0.5
        example = _widened(example, simulator.sample(example, simulator.actions[0], rng)[0])
    reset, first = simulator.reset, ()
    if not callable(reset):
        reset, first = None, tuple(np.ravel(simulator.reset).tolist())
    elif not is_jitted(reset):  # compiled afresh, since that freezes the globals that it reads
        reset = numba.njit(reset, boundscheck=True)
    layout = numba.typeof(example), np.size(example)
    actions: Any = tuple((type(action), action) for action in simulator.actions)
    function = _compile(simulator.step, reset, simulator.reset_takes_rng, first, actions, *layout)
    return compile_adapter(function, example)


def compile_adapter(function: Any, example: Any) -> Adapter:
    if not is_jitted(function):
        function = _native(function)
    code = function.overloads[_SIGNATURE.args]
    address = code.library.get_pointer_to_function(code.fndesc.mangled_name)
    return Adapter(function, address, example)


def _widened(state: Any, later: Any) -> Any:
    state = plain_label(state)
    if isinstance(state, tuple):
        others = later if isinstance(later, tuple) and len(later) == len(state) else state
        fields = list(map(_widened, state, others))
        if not any(isinstance(field, tuple | np.ndarray) for field in fields):
            return getattr(state, "_make", tuple)(fields)
    elif isinstance(state, np.ndarray) and state.ndim == 1:
        return np.array(state, np.result_type(state, np.asarray(state if later is None else later)))
    elif isinstance(state, int | float):
        return float(state) if isinstance(plain_label(later), float) else state
    raise TypeError("its states are not numbers, tuples of numbers or vectors")


@functools.lru_cache(maxsize=32)
def _compile(
    step: Any, reset: Any, takes_rng: bool, first: Any, typed: Any, kind: Any, size: int
) -> Any:
    labels = [action for _, action in typed]
    actions: Any = np.array(labels) if isinstance(labels[0], int | float) else tuple(labels)
    constant = np.array(first, np.float64)
    read, write = _converters(kind, size)

    def from_constant(state: Floats, rng: Any) -> None:
        for place in range(size):
            state[place] = constant[place]

    def from_rng(state: Floats, rng: Any) -> None:
        write(reset(rng), state)

    def from_nothing(state: Floats, rng: Any) -> None:
        write(reset(), state)

    restart = numba.njit(from_rng if takes_rng else from_nothing if reset else from_constant)

    def adapter(state: Floats, action: int, rng: Any) -> tuple[float, bool]:
        if action < 0:
            restart(state, rng)
            return 0.0, False
        reached, reward, terminated = step(read(state), actions[action], rng)
        write(reached, state)
        return float(reward), bool(terminated)

    return _native(adapter)


def _native(function: Any) -> Any:
    return numba.njit(_SIGNATURE, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


def _converters(kind: Any, size: int) -> tuple[Any, Any]:
    """Return compiled functions that make a state from a vector of floats, and write it back."""
    if isinstance(kind, types.Array):
        dtype = numba.np.numpy_support.as_dtype(kind.dtype)

        def write_vector(reached: Any, state: Floats) -> None:
            if len(reached) != size:
                raise ValueError("the state has changed its length")
            for place in range(size):
                state[place] = reached[place]

        return numba.njit(lambda state: state.astype(dtype)), numba.njit(write_vector)
    is_tuple = isinstance(kind, types.BaseTuple)
    fields = list(kind) if is_tuple else [kind]

    def slots(context: Any, builder: Any, array: Any, value: Any) -> list[Any]:
        data = context.make_array(array)(context, builder, value).data
        return [builder.gep(data, [cgutils.intp_t(place)]) for place in range(size)]

    def read(typing: Any, state: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(slots(context, builder, state, arguments[0]), fields, strict=True)
            parts = [context.cast(builder, builder.load(at), types.float64, to) for at, to in pairs]
            return context.make_tuple(builder, kind, parts) if is_tuple else parts[0]

        return kind(state), generate

    def write(typing: Any, reached: Any, state: Any) -> Any:
        given = list(reached) if isinstance(reached, types.BaseTuple) else [reached]

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            parts = cgutils.unpack_tuple(builder, arguments[0]) if is_tuple else arguments[:1]
            places = slots(context, builder, state, arguments[1])
            for part, own, at in zip(parts, given, places, strict=True):
                builder.store(context.cast(builder, part, own, types.float64), at)

        fits = len(given) == size and isinstance(reached, types.BaseTuple) == is_tuple
        return (types.void(reached, state), generate) if fits else None

    return intrinsic(read), intrinsic(write)


@intrinsic  # type: ignore[untyped-decorator]
def call_adapter(typing: Any, handle: Any, state: Any, action: Any) -> Any:
    """Call an adapter, with a generator made from the addresses in its ``handle``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(handle)(context, builder, arguments[0]).data
        address, *parts = (builder.load(builder.gep(data, [cgutils.intp_t(i)])) for i in range(5))
        bits_type = context.data_model_manager[_RNG].get_member_fe_type("bit_generator")
        bits = cgutils.create_struct_proxy(bits_type)(context, builder)
        for name, part in zip(_RNG_FIELDS, parts, strict=True):
            setattr(bits, name, part)
        rng = cgutils.create_struct_proxy(_RNG)(context, builder)
        rng.bit_generator = bits._getvalue()
        calls, shape = context.call_conv, (_SIGNATURE.return_type, _SIGNATURE.args)
        callee = builder.inttoptr(address, calls.get_function_type(*shape).as_pointer())
        given = *arguments[1:], rng._getvalue()
        status, result = calls.call_function(builder, callee, *shape, given)
        with cgutils.if_unlikely(builder, status.is_error):
            calls.return_status_propagate(builder, status)
        return result

    return _SIGNATURE.return_type(handle, _SIGNATURE.args[0], types.intp), generate
