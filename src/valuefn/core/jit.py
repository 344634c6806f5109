"""The project's one way to compile a function."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic, is_jitted

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _source_stamps(function: Any) -> set[tuple[str, int, int]]:
    """Identify the source of ``function`` and of every kernel that it calls."""
    source = os.stat(function.__code__.co_filename)
    stamps = {(function.__module__, source.st_mtime_ns, source.st_size)}
    for name in function.__code__.co_names:
        callee = function.__globals__.get(name)
        if is_jitted(callee) and callee.py_func is not function:
            stamps |= _source_stamps(callee.py_func)
    return stamps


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
