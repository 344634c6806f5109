"""The project's one way to compile a function."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast, get_type_hints

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import _Intrinsic, intrinsic, is_jitted

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _source_stamps(function: Any) -> set[tuple[str, int, int]]:
    """Identify the source of ``function`` and of every kernel that it calls."""
    source = os.stat(function.__code__.co_filename)
    stamps = {(function.__module__, source.st_mtime_ns, source.st_size)}
    for name in function.__code__.co_names:
        callee = function.__globals__.get(name)
        if is_jitted(callee) and callee.py_func is not function:
            stamps |= _source_stamps(callee.py_func)
        elif isinstance(callee, _Intrinsic):
            stamps |= _intrinsic_stamps(callee._defn)
        elif isinstance(callee, int | float):  # compiled in, and perhaps from another file
            stamps.add((f"{name}={callee}", 0, 0))
    return stamps


@functools.cache
def _intrinsic_stamps(definition: Any) -> set[tuple[str, int, int]]:
    return _source_stamps(getattr(definition, "source", definition))


def _link_routines(function: Any) -> None:
    """Load each `routine` that ``function`` calls, since cached code knows only its name."""
    for name in function.__code__.co_names:
        callee = function.__globals__.get(name)
        if is_jitted(callee) and callee.py_func is not function:
            _link_routines(callee.py_func)
        elif isinstance(callee, _Intrinsic) and hasattr(callee._defn, "link"):
            callee._defn.link()


@functools.cache
def _announce_compilation() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("valuefn: compiling for this machine (a few seconds, once)...", file=sys.stderr)


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, which by itself misses edits to a callee in another file."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        checks = numba.config.BOUNDSCHECK
        stamps = tuple(sorted(_source_stamps(self._py_func)))
        return super()._index_key(signature, codegen), stamps, checks

    def load_overload(self, signature: Any, context: Any) -> Any:
        _link_routines(self._py_func)
        compiled = super().load_overload(signature, context)
        if compiled is None:
            _announce_compilation()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs time, not the result
            super().save_overload(signature, compiled)


def _compile(function: _Function, *, cache: bool, **options: Any) -> _Function:
    # Kernels allocate nothing, so they can do without reference counts. That keeps
    # counting out of inner loops and halves the time to compile.
    compiled = numba.njit(
        nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True, **options
    )(function)
    if cache and is_jitted(compiled):
        with contextlib.suppress(RuntimeError):  # raised where no folder is writable
            compiled._cache = _KernelCache(function)
    return cast(_Function, compiled)


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls: cached on disk, without the GIL, strict IEEE.

    A kernel fills buffers that it is handed and returns scalars. It trusts its caller.
    """
    return _compile(function, cache=True, fastmath=False)


def vector_kernel(function: _Function) -> _Function:
    """Like `kernel`, but sums may be reordered, so that they vectorise."""
    return _compile(function, cache=True, fastmath={"reassoc", "contract"})


def helper(function: _Function) -> _Function:
    """Compile a function that only kernels call, into which it is inlined."""
    return _compile(
        function, cache=False, fastmath=False, no_cpython_wrapper=True, forceinline=True
    )


_SCALARS = {int: numba.intp, float: numba.float64, bool: numba.boolean, type(None): numba.void}


def _annotated_signature(function: Any) -> Any:
    """Read Numba's types off the annotations: scalars, or classes with a ``numba_type``."""
    *arguments, result = (
        _SCALARS.get(hint) or hint.numba_type for hint in get_type_hints(function).values()
    )
    return result(*arguments)


def _as_intrinsic(function: Any, generate: Any, **attributes: Any) -> Any:
    signature = _annotated_signature(function)

    def definition(context: Any, *arguments: Any) -> Any:
        return signature, generate

    # Numba wants a parameter for each argument, after its typing context.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    names = ["_context", *inspect.signature(function).parameters]
    parameters = [inspect.Parameter(name, kind) for name in names]
    functools.update_wrapper(definition, function)
    vars(definition).update(attributes, __signature__=inspect.Signature(parameters))
    return intrinsic(definition)


def routine(function: _Function) -> _Function:
    """Compile a large function that only kernels call, once, for its annotated types.

    Numba would optimise a copy of it inside every caller. A routine is called by name instead.
    """
    compiled: Any = _compile(function, cache=True, fastmath=False, no_cpython_wrapper=True)
    symbol = f"{function.__module__}.{function.__name__}"

    @functools.cache
    def link() -> None:
        signature = _annotated_signature(function)
        compiled.compile(signature)
        code = compiled.overloads[signature.args]
        binding.add_symbol(symbol, code.library.get_pointer_to_function(code.fndesc.mangled_name))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        link()
        calls, types = context.call_conv, (signature.return_type, signature.args)
        callee = cgutils.get_or_insert_function(
            builder.module, calls.get_function_type(*types), symbol
        )
        status, result = calls.call_function(builder, callee, *types, arguments)
        with cgutils.if_unlikely(builder, status.is_error):
            calls.return_status_propagate(builder, status)
        return result

    return cast(_Function, _as_intrinsic(function, generate, source=function, link=link))


def instructions(emit: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Give a function, of which only the annotations count, a body of LLVM instructions.

    ``emit(context, builder, *arguments)`` writes them into each kernel that calls it.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(context, builder, *arguments)

    def decorate(function: _Function) -> _Function:
        return cast(_Function, _as_intrinsic(function, generate, source=function))

    return decorate


@helper
def larger(a: float, b: float) -> float:
    """`max` without its care for NaN, which would cost a branch."""
    return a if a > b else b


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """Start fetching ``array[index]`` from memory. An index out of range is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # read, keep, data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *flags])

    return numba.void(array, numba.intp), generate
