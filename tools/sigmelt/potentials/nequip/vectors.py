"""Write vector code for numba's compiler as ordinary Python arithmetic.

numba has no vector type, and it takes minutes to type the thousands of operations in a large model. Here each
`a * b + c` on Vectors appends instructions to an LLVM function instead of computing anything.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

from llvmlite import ir
from numba.core import cgutils as _cgutils
from numba.core.registry import cpu_target

from sigmelt.numerics.jit import emit_prefetch

cgutils: Any = _cgutils  # it has no annotations
_FLOAT = ir.FloatType()
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
type Index = Any  # an int, or an LLVM value of 64 bits
# Floats in a vector of AVX-512.
MOST_LANES = 16
# Floats in a line of the cache.
CACHE_LINE = 16
# The compiler can keep an array on the stack in registers, which helps if they could hold half of it.
_MOST_ON_STACK = 256


def processor_lanes() -> int:
    """Return how many floats the widest vectors hold, for the processor that numba compiles for."""
    features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    return MOST_LANES if "+avx512f" in features else 8 if "+avx" in features else 4


@dataclass(frozen=True)
class Vector:
    """Floats in a register. Plain numbers mix in, and a product with 0 or 1 costs nothing."""

    code: Code
    value: Any
    factors: tuple[Vector, Vector] | None = None  # if it is a product, which a sum will fuse with

    def _with(self, operation: str, other: Term, swap: bool = False) -> Vector:
        operands = [self.value, self.code.vector(other).value][:: -1 if swap else 1]
        return Vector(self.code, getattr(self.code.builder, operation)(*operands))

    def __add__(self, other: Term) -> Vector:
        if _is(other, 0):
            return self
        addend = self.code.vector(other)
        product, addend = (addend, self) if addend.factors else (self, addend)
        if not product.factors:
            return self._with("fadd", other)
        kind = ir.FunctionType(self.code.type, [self.code.type] * 3)
        name = f"llvm.fmuladd.v{self.code.type.count}f32"
        function = cgutils.get_or_insert_function(self.code.builder.module, kind, name)
        return Vector(
            self.code, self.code.builder.call(function, [v.value for v in (*product.factors, addend)])
        )

    def __sub__(self, other: Term) -> Vector:
        return self._with("fsub", other)

    def __rsub__(self, other: Term) -> Vector:
        return self._with("fsub", other, swap=True)

    def __mul__(self, other: Term) -> Any:
        if _is(other, 0) or _is(other, 1):
            return self if other else 0.0
        return Vector(self.code, self._with("fmul", other).value, (self, self.code.vector(other)))

    def __rtruediv__(self, other: Term) -> Vector:
        return self._with("fdiv", other, swap=True)

    __radd__ = __add__
    __rmul__ = __mul__

    def if_below(self, limit: float, then: Term, otherwise: Term) -> Vector:
        """Return `then` in the lanes that are below `limit`, and `otherwise` in the rest."""
        builder = self.code.builder
        vector = self.code.vector
        below = builder.fcmp_ordered("<", self.value, vector(limit).value)
        return Vector(self.code, builder.select(below, vector(then).value, vector(otherwise).value))

    def split_power_of_two(self) -> tuple[Vector, Vector]:
        """Return a whole number n within 1/2 of this one, and 2^n. It must lie between -126 and 126."""
        builder = self.code.builder
        whole_type = ir.VectorType(_INT32, self.code.type.count)
        biased = builder.fptosi((self + 127.5).value, whole_type)
        bits = builder.shl(biased, ir.Constant(whole_type, [23] * whole_type.count))
        whole = Vector(self.code, builder.sitofp(biased, self.value.type)) - 127.0
        return whole, Vector(self.code, builder.bitcast(bits, self.value.type))


type Term = Vector | float
# Given a reader of a record's fields, return results by name. `Scalars` looks one up, just when it is needed.
type ComputeScalars = Callable[[Callable[[int], Vector]], Mapping[Hashable, Term]]
type Scalars = Callable[[Hashable], Term]


def _is(term: Term, number: float) -> bool:
    return not isinstance(term, Vector) and term == number


def dot(left: Iterable[Term], right: Iterable[Term], start: Term = 0.0) -> Any:
    """Return `start` plus the sum of the products."""
    for a, b in zip(left, right, strict=True):
        start = start + a * b
    return start


@dataclass(frozen=True)
class Memory:
    """The address of an array of four-byte numbers."""

    code: Code
    pointer: Any
    # Nothing writes to it while the function runs.
    constant: bool = False

    def at(self, index: Index, stride: int = 1) -> Self:
        """Return the address `index` × `stride` numbers further on."""
        builder = self.code.builder
        offset = (
            _INT64(int(index) * stride)
            if not isinstance(index, ir.Value)
            else builder.mul(index, _INT64(stride))
        )
        return replace(self, pointer=builder.gep(self.pointer, [offset]))

    def _as(self, kind: Any, index: Index = 0) -> Any:
        return self.code.builder.bitcast(self.at(index).pointer, kind.as_pointer())

    def _load(self, pointer: Any) -> Any:
        return self.code.builder.load(pointer, align=4)

    def _of_vector(self, index: Index) -> Any:
        return self._as(self.code.type, index)

    def __getitem__(self, index: Index) -> Vector:
        return Vector(self.code, self._load(self._of_vector(index)))

    def __setitem__(self, index: Index, term: Term) -> None:
        self.code.builder.store(self.code.vector(term).value, self._of_vector(index), align=4)

    def clear(self, size: int) -> None:
        """Set `size` floats from here on to zero."""
        with self.code.loop(0, size, self.code.lanes) as place:
            self[place] = 0.0

    def add(self, index: Index, term: Term) -> None:
        """Add to a vector that other atoms add to as well."""
        self[index] += term

    def spread(self, index: Index) -> Vector:
        """Return one float in every lane."""
        return self.code.spread(self._load(self.at(index).pointer))

    def gather(self, stride: int) -> Vector:
        """Return the floats that lie `stride` apart from here on, one in each lane."""
        value = self.code.type(None)
        for lane in range(self.code.lanes):
            number = self._load(self.at(lane, stride).pointer)
            value = self.code.builder.insert_element(value, number, _INT32(lane))
        return Vector(self.code, value)

    def integer(self, index: Index) -> Index:
        """Return the unsigned 32-bit integer at `index`."""
        return self.code.builder.zext(self._load(self._as(_INT32, index)), _INT64)

    def add_totals(self, terms: Sequence[Term]) -> None:
        """Add the sums over the lanes of four vectors to four floats."""
        builder = self.code.builder
        shuffle = self.code.shuffle
        lanes = self.code.lanes
        values = [self.code.vector(term).value for term in terms]
        # Neighbouring lanes are added within groups of four, which is the shuffle that all processors have.
        even = [start + offset for start in range(0, lanes, 4) for offset in (0, 2, lanes, lanes + 2)]
        while len(values) > 1:
            pairs = zip(values[::2], values[1::2], strict=True)
            values = [
                builder.fadd(shuffle(*p, even), shuffle(*p, [lane + 1 for lane in even])) for p in pairs
            ]
        target = self._as(ir.VectorType(_FLOAT, 4))
        total = builder.load(target, align=4)
        for start in range(0, lanes, 4):
            total = builder.fadd(total, shuffle(values[0], values[0], range(start, start + 4)))
        builder.store(total, target, align=4)

    def interleave(self, terms: Sequence[Term]) -> None:
        """Store four vectors as one record of four floats for each lane."""
        for row, vector in enumerate(self.code.transposed([self.code.vector(term) for term in terms])):
            for start in range(0, self.code.lanes, 4):
                record = self.code.shuffle(vector.value, vector.value, range(start, start + 4))
                self.code.builder.store(record, self._as(record.type, 4 * (start + row)), align=4)

    def prefetch(self) -> None:
        """Start to load this address's cache line."""
        emit_prefetch(self.code.builder, self.pointer)


class Code:
    """A function that is being written, for one thread of a processor."""

    # Floats between the scratch spaces of neighbouring atoms. A thread takes its atoms in turn, in one space.
    scratch_stride = 0

    def __init__(self, builder: Any, lanes: int) -> None:
        self.builder = builder
        self.lanes = lanes
        self.type = ir.VectorType(_FLOAT, lanes)

    def vector(self, term: Term) -> Vector:
        """Return the term as a Vector: a plain number goes in every lane."""
        return term if isinstance(term, Vector) else Vector(self, self.type([float(term)] * self.type.count))

    def shuffle(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        """Return the LLVM vector of the chosen `lanes`, which count through `first` and then `second`."""
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(list(lanes)))

    def spread(self, number: Any) -> Vector:
        """Return an LLVM float in every lane."""
        first = self.builder.insert_element(self.type(None), number, _INT32(0))
        return Vector(self, self.shuffle(first, first, [0] * self.type.count))

    def transposed(self, rows: Sequence[Vector]) -> list[Vector]:
        """Return the columns of a square matrix. Four rows are taken as squares that lie side by side."""
        values = [row.value for row in rows]
        # Interleaving n rows log2(n) times transposes them: first floats within fours, then whole fours.
        values = [v for n in range(0, len(rows), 4) for v in self._zipped(values[n : n + 4], 1, 4)]
        for n in range(4):
            values[n::4] = self._zipped(values[n::4], 4, self.lanes)
        return [Vector(self, value) for value in values]

    def _zipped(self, values: list[Any], unit: int, span: int) -> list[Any]:
        low = [
            start + piece + side + lane
            for start in range(0, self.lanes, span)
            for piece in range(0, span // 2, unit)
            for side in (0, self.lanes)
            for lane in range(unit)
        ]
        high = [lane + span // 2 for lane in low]
        half = len(values) // 2
        for _ in range(half.bit_length()):
            pairs = zip(values[:half], values[half:], strict=True)
            values = [self.shuffle(*pair, lanes) for pair in pairs for lanes in (low, high)]
        return values

    def first_lanes(self, count: Index) -> Vector:
        """Return ones in the first `count` lanes, and zeros in the rest."""
        numbers = Vector(self, self.type([float(lane) for lane in range(self.lanes)]))
        return (numbers - self.spread(self.builder.sitofp(count, _FLOAT))).if_below(0, 1.0, 0.0)

    def word(self, table: Any, index: Index) -> Index:
        """Read from an array of 64-bit integers."""
        return self.builder.load(self.builder.gep(table, [_index(index)]))

    def memory(self, address: Index, constant: bool = False) -> Memory:
        """Return the array that starts at an address."""
        return Memory(self, self.builder.inttoptr(address, _FLOAT.as_pointer()), constant)

    def private(self, scratch: Memory, size: int) -> Memory:
        """Return the fastest place for `size` floats that are only used as whole vectors."""
        return self._on_stack(size) if size <= _MOST_ON_STACK else scratch

    def _on_stack(self, size: int) -> Memory:
        room = cgutils.alloca_once(self.builder, self.type, max(size // self.lanes, 1))
        return Memory(self, self.builder.bitcast(room, _FLOAT.as_pointer()))

    def synchronise(self) -> None:
        """Let each lane see what the others have written."""

    def plus(self, index: Index, number: int) -> Index:
        """Return an index plus a constant."""
        return self.builder.add(_index(index), _INT64(number))

    @contextmanager
    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[Index]:
        """Yield the index of a loop over range(start, stop, step), whose body the `with` block writes."""
        with cgutils.for_range_slice(self.builder, _index(start), _index(stop), _INT64(step)) as (index, _):
            yield index
            last = self.builder.block
        module = self.builder.module
        setting = module.add_metadata(self._unrolling(stop, step))
        node = ir.MDValue(module, [], str(len(module.metadata)))
        node.operands = (node, setting)
        last.terminator.set_metadata("llvm.loop", node)

    @contextmanager
    def loop_with_scalars(
        self, first: Index, last: Index, records: Memory, size: int, compute: ComputeScalars
    ) -> Iterator[tuple[Index, Scalars]]:
        """Yield the index of a loop over records of `size` floats, and what `compute` makes of that record.

        Each result is the same in all lanes, so it is computed for as many records at once as there are
        lanes. That reads as many past the last.
        """
        builder = self.builder
        with self.loop(first, last, self.lanes) as start:
            terms = compute(lambda field: records.at(start, size).at(field).gather(size))
            rows = {key: row for row, key in enumerate(k for k in terms if isinstance(terms[k], Vector))}
            table = self._on_stack(len(rows) * self.lanes)
            for key, row in rows.items():
                table[row * self.lanes] = terms[key]
            stop = self.plus(start, self.lanes)
            with self.loop(start, builder.select(builder.icmp_signed("<", stop, last), stop, last)) as index:
                column = table.at(builder.sub(index, start))
                yield index, lambda key: column.spread(rows[key] * self.lanes) if key in rows else terms[key]

    def _unrolling(self, stop: Index, step: int) -> list[Any]:
        # The bodies are sized to the registers already.
        return ["llvm.loop.unroll.disable"]

    @contextmanager
    def unless_zero(self, index: Index) -> Iterator[None]:
        """Make the code that the `with` block writes run only if `index` is not zero."""
        with self.builder.if_then(self.builder.icmp_unsigned("!=", index, _INT64(0))):
            yield

    def fold(
        self,
        count: Index,
        step: int,
        sums: Sequence[Term],
        body: Callable[[Index, list[Any]], Sequence[Term]],
    ) -> list[Any]:
        """Loop over range(0, count, step), with `body` turning the running `sums` into the next."""
        slots = [cgutils.alloca_once_value(self.builder, self.vector(term).value) for term in sums]
        with self.loop(0, count, step) as index:
            results = body(index, [Vector(self, self.builder.load(slot)) for slot in slots])
            for slot, term in zip(slots, results, strict=True):
                self.builder.store(self.vector(term).value, slot)
        return [Vector(self, self.builder.load(slot)) for slot in slots]


def _index(index: Index) -> Any:
    return index if isinstance(index, ir.Value) else _INT64(int(index))
