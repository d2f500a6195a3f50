"""Compiling kernels, keeping them between runs, and running them on several threads.

Kernels release the GIL and run on plain Python threads. These sleep when idle and survive a fork, which
numba's own threading layers do not both do, and the kernels compile several times sooner.
"""

import math
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba.core.caching import NullCache
from numba.extending import intrinsic

from libsigio.units import Floats

from .cache import digest, fetch, store

# Its annotations leave out the parts that a cache needs.
numba: Any = import_module("numba")


# An unsigned index spares numba the test for a negative one.
U = np.uint64
# Sums may be reordered and fused. NaN and infinity keep their meaning, so that checks for them work.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz"}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Return the function compiled by numba on first use, or loaded from the cache.

    A closure's name must tell what it closes over, since the cache knows it by its name and its source.
    """
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath=_FAST_MATH, no_cfunc_wrapper=True)(
        function
    )
    compiled._cache = _KernelCache(function)
    return cast(F, compiled)


def emit_prefetch(builder: Any, pointer: Any) -> None:
    """Write the instruction that starts to load an address. It is harmless at any address."""
    pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
    flag = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, flag, flag, flag])
    function = numba.core.cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, flag(0), flag(3), flag(1)])


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = context.make_array(array)(context, builder, arguments[0]).data
        emit_prefetch(builder, builder.gep(start, [arguments[1]]))

    return numba.void(array, index), generate


# In a kernel, prefetch(array, index) starts to load an element that will be needed soon.
prefetch: Any = intrinsic(_prefetch)


def whole_vectors(size: int, lanes: int) -> int:
    """Return the size, rounded up to a multiple of `lanes`."""
    return -(-size // lanes) * lanes


def aligned_zeros(shape: tuple[int, ...], dtype: type = np.float32) -> Floats:
    """Return an array that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def aligned(values: Floats) -> Floats:
    """Return a copy that starts on a cache line."""
    copy = aligned_zeros(values.shape, values.dtype.type)
    copy[...] = values
    return copy


def thread_count() -> int:
    """Return the number of processors that this process may use, or OMP_NUM_THREADS if that is fewer."""
    allowed = os.process_cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(allowed, int(asked)) if asked.isdecimal() and int(asked) else allowed


def in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `function` of each item, with one thread per item. Make at most `thread_count()` items."""
    if len(items) < 2:
        return [function(item) for item in items]
    others = [_pool(os.getpid()).submit(function, item) for item in items[1:]]
    try:
        return [function(items[0]), *(other.result() for other in others)]
    except BaseException:
        wait(others)  # they write to arrays that the caller may reuse
        raise


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked child inherits a pool without its threads, so each process has its own."""
    return ThreadPoolExecutor(os.cpu_count())


class _KernelCache(NullCache):
    """numba's own cache fails with no folder to write to, and overlooks edits to a kernel's callees.

    It also numbers its files through an index, which jobs that start together can corrupt.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Loading needs only numba's allocator. Its whole compiler would add a third to a short command.
        numba.core.runtime.rtsys.initialize(context)
        content = fetch(self._name(signature, context.codegen()))
        return content and numba.core.compiler.CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            store(self._name(signature, result.codegen), numba.core.serialize.dumps(result._reduce()))

    def _name(self, signature: Any, codegen: Any) -> str:
        versions = numba.__version__, sys.version, sorted(_FAST_MATH), numba.config.BOUNDSCHECK
        return digest([*_sources(self._function), signature, codegen.magic_tuple(), versions]) + ".kernel"


def _sources(function: Any) -> Iterator[object]:
    # Loading imports the module by its name, so a file that has moved is another source.
    yield from (function.__module__, function.__qualname__, Path(function.__code__.co_filename))
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if isinstance(value, int | float | tuple):
            yield value
        elif getattr(value, "py_func", function) is not function:
            yield from _sources(value.py_func)
