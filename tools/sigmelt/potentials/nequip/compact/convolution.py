"""Code for the sums over one atom's edges, with an edge in each lane.

Radial weights are looked up edge by edge, into rows of scratch space. Each square of as many rows and columns
as there are lanes is then transposed where it lies, which gives every column a vector over those edges.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate, batched
from typing import Any

from sigmelt.numerics.jit import whole_vectors

from ..convolution import EDGE_SIZE, GRADIENT_SIZE, polynomial
from ..passes import Atom, Slot
from ..vectors import CACHE_LINE, Code, Index, Memory, Term, Vector, dot
from .harmonics import harmonics, unit_gradient
from .layout import GROUP, CompactLayout

# By degree, then component: where its channels start.
type Tensors = dict[int, list[Memory]]
# They fill the 16 registers of AVX, but for the operands.
_SUMS_AT_ONCE = 12


class Columns:
    """Where each kind of column starts in a row: the harmonics at 0, then each layer's weights and slopes."""

    def __init__(self, layout: CompactLayout) -> None:
        counts = [(layout.l_max + 1) ** 2, *(columns.size for columns in layout.columns * 2)]
        *starts, self.size = accumulate(whole_vectors(count, layout.edge_lanes) for count in counts)
        self.weights = starts[:2]
        self.slopes = starts[2:]


class Star:
    """One atom's edges, and their rows."""

    def __init__(self, atom: Atom, layout: CompactLayout, rows: Memory) -> None:
        self.layout = layout
        self.atom = atom
        self.code = Code(atom.code.builder, layout.edge_lanes)
        self.columns = Columns(layout)
        around = atom.around(0)
        self.count = self.code.builder.sub(around.last, around.first)
        self.records = self._wide(around.edges).at(around.first, EDGE_SIZE)
        self.gradients = self._wide(atom.array(Slot.GRADIENTS)).at(around.first, GRADIENT_SIZE)
        self.rows = self._wide(rows)

    def _wide(self, memory: Memory) -> Memory:
        return replace(memory, code=self.code)

    def _column(self, start: Index, column: int) -> Memory:
        """Return the place of a column's vector, for the edges from `start` on."""
        square, row = divmod(column, self.code.lanes)
        return self.rows.at(start, self.columns.size).at(row * self.columns.size + square * self.code.lanes)

    def _unit(self, start: Index) -> list[Vector]:
        return [self.records.at(start, EDGE_SIZE).at(axis).gather(EDGE_SIZE) for axis in range(3)]

    def _vectors_of_edges(self) -> Any:
        return self.code.loop(0, self.count, self.code.lanes)

    def _transpose(self, start: Index, first: int, layer: int) -> None:
        lanes = self.code.lanes
        for square in range(first, first + self.layout.columns[layer].size, lanes):
            places = [self._column(start, square + row) for row in range(lanes)]
            for place, vector in zip(places, self.code.transposed([p[0] for p in places]), strict=True):
                place[0] = vector

    @contextmanager
    def _edges(self, layer: int) -> Iterator[tuple[Memory, Index, Iterator[tuple[int, Any, Any]]]]:
        """Yield an edge's row and neighbour, and each vector of its radial weights: column, value, slope."""
        table = self.layout.radial[layer]
        lanes = self.code.lanes
        radial = self._wide(self.atom.array(Slot.RADIAL, layer))
        types = self.atom.array(Slot.TYPES)
        with self.code.loop(0, self.count) as edge:
            record = self.records.at(edge, EDGE_SIZE)
            place = record.spread(3)
            neighbour = record.integer(5)
            piece = radial.at(record.integer(4), table[0].size)
            if len(table) > self.layout.intervals:
                piece = piece.at(types.integer(neighbour), self.layout.intervals * table[0].size)
            weights = (
                (n * lanes, *polynomial(piece.at(n, table[0, 0].size), table.shape[2], place))
                for n in range(table.shape[1])
            )
            yield self.rows.at(edge, self.columns.size), neighbour, weights

    def find_harmonics(self) -> None:
        """Write the code that fills the harmonics' columns, with zeros past the last edge."""
        with self._vectors_of_edges() as start:
            next_atoms = self.records.at(start, EDGE_SIZE).at(self.count, EDGE_SIZE)
            for line in range(0, EDGE_SIZE * self.code.lanes, CACHE_LINE):
                next_atoms.at(line).prefetch()
            mask = self.code.first_lanes(self.code.builder.sub(self.count, start))
            for place, value in harmonics(self.layout.l_max, self._unit(start), mask):
                self._column(start, place)[0] = value

    def find_weights(self, layer: int, with_slopes: bool) -> None:
        """Write the code that fills the weights' columns. The last layer's have its receivers' gradients."""
        receivers = self._wide(self.atom.array(Slot.SENT, layer))
        starts = [self.columns.weights[layer], self.columns.slopes[layer]][: 1 + with_slopes]
        with self._edges(layer) as (row, neighbour, weights):
            for column, *both in weights:
                factor = receivers.at(neighbour, self.layout.sent_sizes[1])[column] if layer else 1.0
                for first, value in zip(starts, both, strict=False):
                    row[first + column] = value * factor
        with self._vectors_of_edges() as start:
            for first in starts:
                self._transpose(start, first, layer)

    def _groups(self, layer: int, tensors: Tensors) -> Iterator[tuple[range, list[tuple[int, Memory]]]]:
        """Yield each group's columns, and for each of its components the harmonic and the place."""
        columns = self.layout.columns[layer]
        for degree, components in tensors.items():
            first = columns.starts[degree]
            channels = range(first, first + columns.widths[degree])
            for n in range(0, len(channels), GROUP):
                places = [self._wide(component).at(n) for component in components]
                yield channels[n : n + GROUP], list(enumerate(places, degree**2))

    def add_sums(self, layer: int, targets: Tensors) -> None:
        """Write the code that adds Σ_edges weight × harmonic to the targets."""

        def add(channels: range, orders: Sequence[int], start: Index, sums: list[Any]) -> list[Any]:
            values = [self._column(start, order)[0] for order in orders]
            weights = (self._column(start, self.columns.weights[layer] + channel)[0] for channel in channels)
            products = (weight * value for weight in weights for value in values)
            return [total + product for total, product in zip(sums, products, strict=True)]

        for channels, components in self._groups(layer, targets):
            for some in batched(components, _SUMS_AT_ONCE // len(channels), strict=False):
                orders, places = zip(*some, strict=True)
                zeros: list[Term] = [0.0] * (len(channels) * len(some))
                sums = self.code.fold(self.count, self.code.lanes, zeros, partial(add, channels, orders))
                for number, place in enumerate(places):
                    place.add_totals(sums[number :: len(some)] + [0.0] * (GROUP - len(channels)))

    def send(self, features: Tensors) -> None:
        """Write the code that adds the last layer's messages from this atom to its neighbours'."""
        with self._vectors_of_edges() as start:
            for channels, components in self._groups(1, features):
                sums: list[Any] = [0.0] * len(channels)
                for order, place in components:
                    value = self._column(start, order)[0]
                    sums = [total + value * place.spread(n) for n, total in enumerate(sums)]
                for channel, total in zip(channels, sums, strict=True):
                    self._column(start, self.columns.weights[1] + channel)[0] = total
            self._transpose(start, self.columns.weights[1], 1)
        messages = self._wide(self.atom.array(Slot.D_SENT, 1))
        with self._edges(1) as (row, neighbour, weights):
            for column, value, _ in weights:
                target = messages.at(neighbour, self.layout.sent_sizes[1])
                target.add(column, value * row[self.columns.weights[1] + column])

    def differentiate(self, factors: Sequence[Tensors]) -> None:
        """Write the code for the edges' gradients of Σ factor × weight × harmonic, over both layers."""
        # In one loop the compiler would put off the sums, and run out of registers.
        with self._vectors_of_edges() as start:
            slopes = [self._by_harmonics(start, n, factors) for n in range(self.layout.l_max + 1)]
            self._column(start, 0)[0] = sum(slopes)
        with self._vectors_of_edges() as start:
            d_unit = unit_gradient(self.layout.l_max, self._unit(start), lambda n: self._column(start, n)[0])
            self.gradients.at(start, GRADIENT_SIZE).interleave([*d_unit, self._column(start, 0)[0]])

    def _by_harmonics(self, start: Index, degree: int, factors: Sequence[Tensors]) -> Any:
        """Replace one degree's harmonics by the derivatives by them, and return its part of the slope."""
        channels = [
            (layer, n) for layer in range(2) for n in range(self.layout.columns[layer].widths[degree])
        ]
        weights, slopes = (
            [
                self._column(start, first[layer] + self.layout.columns[layer].starts[degree] + n)[0]
                for layer, n in channels
            ]
            for first in (self.columns.weights, self.columns.slopes)
        )
        slope = 0.0
        for m in range(2 * degree + 1):
            values = [self._wide(factors[layer][degree][m]).spread(n) for layer, n in channels]
            harmonic = self._column(start, degree**2 + m)
            slope += harmonic[0] * dot(values, slopes)
            harmonic[0] = dot(values, weights)
        return slope
