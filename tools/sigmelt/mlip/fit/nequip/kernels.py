"""NequIP's convolution and the derivatives of it that a loss on forces needs, as vector code.

One path of the tensor product is, for each channel,

    out[atom, k] = Σ_edges w(r) Σ_ij C[i, j, k] x[source, i] y[edge, j],

where w is a cubic B-spline. C is applied once per atom, outside the sum over edges, and nothing is stored per
edge and channel. A name that starts with `d` is a change of the plain one, and one with `g` is a gradient.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from math import gcd
from pathlib import Path
from typing import Any

from numba import types
from numba.extending import intrinsic

from libsigio.units import Ints
from sigmelt.numerics.cache import digest
from sigmelt.numerics.jit import kernel, whole_vectors
from sigmelt.potentials.nequip import vectors
from sigmelt.potentials.nequip.vectors import Code, Index, Memory, Vector, dot, processor_lanes

# Lanes are summed four vectors at a time, so channels must come in fours.
GROUP = 4


@dataclass(frozen=True)
class Block:
    """The features of one irrep, in an array of shape (n_atoms, dim, channels)."""

    dim: int
    channels: int


@dataclass(frozen=True)
class TensorPath:
    """One path of the tensor product: an input irrep times a spherical harmonic, into an output irrep."""

    source: int  # among the input blocks
    target: int  # among the output blocks
    first_harmonic: int
    first_channel: int  # in the output block
    first_weight: int  # in a row of the table
    terms: tuple[tuple[int, int, int, float], ...]  # i, j, k and the non-zero C


@dataclass(frozen=True)
class Layout:
    """All that one layer's machine code depends on."""

    inputs: tuple[Block, ...]
    outputs: tuple[Block, ...]
    paths: tuple[TensorPath, ...]
    harmonic_dims: tuple[int, ...]
    n_weights: int

    def edge_columns(self) -> list[int]:
        """Return where each degree's part of a row of `gedge` starts, and the row's length.

        A part has the gradient by the length, then those by the harmonics, in whole groups.
        """
        return [0, *accumulate(whole_vectors(1 + dim, GROUP) for dim in self.harmonic_dims)]

    def arrays(self) -> list[str]:
        """Return the names of the arrays whose addresses a kernel takes, in order, after the atom count."""
        return [
            *("starts", "sources", "knots", "basis", "slopes", "dbasis"),
            *("y", "dy", "gedge", "table", "gtable"),
            *(f"{name}{index}" for name in ("x", "dx", "gx") for index in range(len(self.inputs))),
            *(f"{name}{index}" for name in ("out", "g") for index in range(len(self.outputs))),
        ]


class _Sweep:
    """The reads and writes of one path, for one atom and one vector of channels."""

    def __init__(
        self,
        code: Code,
        arrays: dict[str, Memory],
        layout: Layout,
        path: TensorPath,
        atom: Index,
        channel: Index,
    ) -> None:
        self.code = code
        self.arrays = arrays
        self.layout = layout
        self.path = path
        self.atom = atom
        self.channel = channel
        self.n_harmonics = sum(layout.harmonic_dims)
        self.pairs = sorted({(i, j) for i, j, _, _ in path.terms})
        self.rows, self.columns = (sorted({pair[side] for pair in self.pairs}) for side in (0, 1))
        self.first, self.last = (arrays["starts"].at(atom).integer(step) for step in (0, 1))

    def _visit(self, edge: Index) -> None:
        self.edge = edge
        self.neighbour, self.knot = (self.arrays[name].integer(edge) for name in ("sources", "knots"))

    @contextmanager
    def edges(self) -> Iterator[None]:
        with self.code.loop(self.first, self.last) as edge:
            self._visit(edge)
            yield

    def sum_edges(self, add: Callable[[list[Vector]], Sequence[Vector]]) -> None:
        """Keep one sum for each of `pairs`, to which `add` adds an edge, and write them out through C."""

        def step(index: Index, sums: list[Vector]) -> Sequence[Vector]:
            self._visit(self.code.builder.add(self.first, index))
            return add(sums)

        count = self.code.builder.sub(self.last, self.first)
        sums = dict(zip(self.pairs, self.code.fold(count, 1, [0.0] * len(self.pairs), step), strict=True))
        for k, place in enumerate(self._target("out")):
            place[0] = sum(sums[i, j] * c for i, j, m, c in self.path.terms if m == k)

    def _components(self, array: str, block: Block, atom: Index) -> list[Memory]:
        first = self.arrays[array].at(atom, block.dim * block.channels).at(self.channel)
        return [first.at(component, block.channels) for component in range(block.dim)]

    def _target(self, name: str) -> list[Memory]:
        places = self._components(
            f"{name}{self.path.target}", self.layout.outputs[self.path.target], self.atom
        )
        return [place.at(self.path.first_channel) for place in places]

    def _source(self, name: str) -> list[Memory]:
        return self._components(
            f"{name}{self.path.source}", self.layout.inputs[self.path.source], self.neighbour
        )

    def _knots(self, name: str) -> list[Memory]:
        first = (
            self.arrays[name].at(self.knot, self.layout.n_weights).at(self.path.first_weight).at(self.channel)
        )
        return [first.at(knot, self.layout.n_weights) for knot in range(4)]

    def _basis(self, name: str) -> list[Vector]:
        return [self.arrays[name].at(self.edge, 4).spread(knot) for knot in range(4)]

    def radial(self, *bases: str) -> list[Vector]:
        table = [place[0] for place in self._knots("table")]
        return [dot(self._basis(name), table) for name in bases]

    def add_radial(self, **by_basis: Vector) -> None:
        bases = [self._basis(name) for name in by_basis]
        for place, *weights in zip(self._knots("gtable"), *bases, strict=True):
            place[0] = dot(weights, by_basis.values(), place[0])

    def source(self, name: str) -> list[Vector]:
        return [place[0] for place in self._source(name)]

    def add_source(self, values: Sequence[Vector]) -> None:
        for place, value in zip(self._source("gx"), values, strict=True):
            place[0] += value

    def harmonics(self, name: str) -> list[Vector]:
        first = self.arrays[name].at(self.edge, self.n_harmonics).at(self.path.first_harmonic)
        return [first.spread(j) for j in self.columns]

    def add_edge(self, values: Sequence[Vector]) -> None:
        """Add to the gradients by the length and by each harmonic, in the order of `Layout.edge_columns`."""
        starts = self.layout.edge_columns()
        first = self.arrays["gedge"].at(self.edge, starts[-1]).at(starts[len(self.columns) // 2])
        padded: list[Vector | float] = [*values, 0.0, 0.0, 0.0]
        for start in range(0, len(values), GROUP):
            first.at(start).add_totals(padded[start : start + GROUP])

    def target_gradient(self) -> list[list[Any]]:
        """Return G[i][j] = Σ_k C[i, j, k] g[k]."""
        g = [place[0] for place in self._target("g")]
        gradient: list[list[Any]] = [[0.0] * len(self.columns) for _ in self.rows]
        for i, j, k, c in self.path.terms:
            gradient[i][j] += g[k] * c
        return gradient


def forward(sweep: _Sweep) -> None:
    """Write the code for out itself."""

    def add(sums: list[Vector]) -> list[Vector]:
        (w,) = sweep.radial("basis")
        y = sweep.harmonics("y")
        message = [w * x for x in sweep.source("x")]
        return [total + message[i] * y[j] for total, (i, j) in zip(sums, sweep.pairs, strict=True)]

    sweep.sum_edges(add)


def geometry_gradient(sweep: _Sweep) -> None:
    """Write the code for the gradient of g·out by x, r and y, which gives the forces."""
    gradient = sweep.target_gradient()
    with sweep.edges():
        w, slope = sweep.radial("basis", "slopes")
        x = sweep.source("x")
        y = sweep.harmonics("y")
        pulled = [dot(row, y) for row in gradient]
        sweep.add_source([w * value for value in pulled])
        sweep.add_edge(
            [slope * dot(x, pulled), *(w * dot(x, column) for column in zip(*gradient, strict=True))]
        )


def weight_gradient(sweep: _Sweep) -> None:
    """Write the code for the gradient of g·out by x and the table."""
    gradient = sweep.target_gradient()
    with sweep.edges():
        (w,) = sweep.radial("basis")
        x = sweep.source("x")
        y = sweep.harmonics("y")
        pulled = [dot(row, y) for row in gradient]
        sweep.add_radial(basis=dot(x, pulled))
        sweep.add_source([w * value for value in pulled])


def change(sweep: _Sweep) -> None:
    """Write the code for the change of out that dx, dy and dbasis cause."""

    def add(sums: list[Vector]) -> list[Vector]:
        w, dw = sweep.radial("basis", "dbasis")
        y = sweep.harmonics("y")
        dy = sweep.harmonics("dy")
        x = sweep.source("x")
        dx = sweep.source("dx")
        message = [w * x[i] for i in sweep.rows]
        changed = [w * dx[i] + dw * x[i] for i in sweep.rows]
        pairs = zip(sums, sweep.pairs, strict=True)
        return [total + changed[i] * y[j] + message[i] * dy[j] for total, (i, j) in pairs]

    sweep.sum_edges(add)


def change_gradient(sweep: _Sweep) -> None:
    """Write the code for the gradient of g·(that change) by x and the table."""
    gradient = sweep.target_gradient()
    with sweep.edges():
        w, dw = sweep.radial("basis", "dbasis")
        y = sweep.harmonics("y")
        dy = sweep.harmonics("dy")
        x = sweep.source("x")
        dx = sweep.source("dx")
        pulled = [dot(row, y) for row in gradient]
        turned = [dot(row, dy) for row in gradient]
        sweep.add_radial(basis=dot(dx, pulled, dot(x, turned)), dbasis=dot(x, pulled))
        sweep.add_source([dw * pulled[i] + w * turned[i] for i in sweep.rows])


BODIES = (forward, geometry_gradient, weight_gradient, change, change_gradient)


def _write(builder: Any, table: Any, layout: Layout, body: Callable[[_Sweep], None]) -> None:
    code = Code(builder, GROUP)
    n_atoms = code.word(table, 0)
    addresses = {name: code.word(table, slot) for slot, name in enumerate(layout.arrays(), 1)}
    # Paths outermost, so that the part of the table in use stays in the first cache.
    for path in layout.paths:
        channels = layout.inputs[path.source].channels
        code = Code(builder, gcd(channels, processor_lanes()))
        arrays = {name: code.memory(address) for name, address in addresses.items()}
        with code.loop(0, channels, code.lanes) as channel, code.loop(0, n_atoms) as atom:
            body(_Sweep(code, arrays, layout, path, atom, channel))


@cache
def compiled(layout: Layout) -> Callable[[Ints, int], None]:
    """Return a function of (the number of atoms and the arrays' addresses, a position in BODIES)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        table = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        for number, body in enumerate(BODIES):
            with builder.if_then(builder.icmp_signed("==", arguments[1], arguments[1].type(number))):
                _write(builder, table, layout, body)

    sweep: Any = intrinsic(lambda _, table, number: (types.void(table, types.int64), generate))

    def run(table: Ints, number: int) -> None:
        sweep(table, number)

    run.__qualname__ = f"convolution_{digest([layout, Path(vectors.__file__)])}"
    return kernel(run)
