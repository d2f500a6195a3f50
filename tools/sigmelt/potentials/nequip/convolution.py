"""Code for the sum over an atom's neighbours, and for its gradient.

One pass over the edges looks up the radial weights, takes the tensor products and sums them. No feature is
ever stored per edge, which is where the stock model spends its time and memory.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from .layout import LayerLayout
from .network import Array, Product, monomials
from .vectors import CACHE_LINE, Code, Index, Memory, Scalars, Term, Vector, dot

# An edge is six numbers: its unit vector, its place within an interval of the radial tables, that interval,
# and the neighbour. Its gradient is four: by the unit vector's components, and by the place.
EDGE_SIZE = 6
GRADIENT_SIZE = 4


@dataclass(frozen=True)
class Neighbourhood:
    """One atom's edges, and the tables that they point into."""

    first: Index
    last: Index
    edges: Memory
    radial: Memory
    sent: Memory
    harmonics: list[Array]


def _harmonics(
    tables: list[Array], field: Callable[[int], Vector], axis: int | None = None
) -> list[list[Term]]:
    """Return an edge's spherical harmonics by degree, or their slopes by one component of its unit vector."""
    unit = [field(component) for component in range(3)]

    @cache
    def monomial(powers: tuple[int, ...]) -> Any:
        if min(powers) < 0 or not any(powers):
            return float(not any(powers))
        last = int(np.argmax(powers))
        return monomial(_lowered(powers, last)) * unit[last]

    def term(powers: tuple[int, ...]) -> tuple[int, Term]:
        return (1, monomial(powers)) if axis is None else (powers[axis], monomial(_lowered(powers, axis)))

    result = []
    for degree, table in enumerate(tables):
        factors, values = zip(*map(term, monomials(degree)), strict=True)
        result.append([dot(column.tolist(), values) for column in table.T * factors])
    return result


def _lowered(powers: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return tuple(power - (component == axis) for component, power in enumerate(powers))


def _matrices(
    layout: LayerLayout, tables: list[Array], field: Callable[[int], Vector]
) -> dict[Hashable, Term]:
    """Return the maps from a neighbour's components to the messages', but for the radial weights.

    The keys are the product, the message's component and the neighbour's.
    """
    harmonics = _harmonics(tables, field)
    return {
        (number, k, a): dot(product.coupling[a, :, k].tolist(), harmonics[_degree(product)])
        for number, product in enumerate(layout.layer.products)
        for a, k in np.ndindex(product.coupling.shape[::2])
    }


def _with_slopes(tables: list[Array], field: Callable[[int], Vector]) -> dict[Hashable, Term]:
    """Return the harmonics and their slopes, by axis (None for the value), degree and component."""
    return {
        (axis, degree, m): value
        for axis in (None, 0, 1, 2)
        for degree, values in enumerate(_harmonics(tables, field, axis))
        for m, value in enumerate(values)
    }


def _degree(product: Product) -> int:
    """Return the degree of the harmonic."""
    return int(product.coupling.shape[1] // 2)


class _Edge:
    def __init__(self, layout: LayerLayout, around: Neighbourhood, index: Index) -> None:
        record = around.edges.at(index, EDGE_SIZE)
        self.place = record.spread(3)
        self.radial = around.radial.at(record.integer(4), layout.radial.shape[1])
        self.neighbour = record.integer(5)
        self.sent = around.sent.at(self.neighbour, layout.inputs.size)
        self._powers = layout.powers
        self._lanes = self.place.code.lanes

    def prefetch(self) -> None:
        """Start on the first cache lines. The record after a slab's last edge may hold anything."""
        for line in range(4):
            self.radial.at(line, CACHE_LINE).prefetch()
        for line in range(2):
            self.sent.at(line, CACHE_LINE).prefetch()

    def weights(self, start: int, count: int, channel: Index) -> Iterator[tuple[Vector, Vector]]:
        """Yield the value and slope of a group's radial weights, each just when it is needed."""
        row = self.radial.at(start).at(channel, count * self._powers)
        for number in range(count):
            yield polynomial(row.at(number, self._powers * self._lanes), self._powers, self.place)


def polynomial(coefficients: Memory, count: int, x: Vector) -> tuple[Vector, Vector]:
    """Return the value and the slope, for `count` vectors of coefficients from the constant up."""
    value: Any = 0.0
    slope: Any = 0.0
    for power in reversed(range(count)):
        slope = value + slope * x
        value = value * x + coefficients[power * x.code.lanes]
    return value, slope


def convolve(code: Code, layout: LayerLayout, around: Neighbourhood, result: Memory) -> None:
    """Write the code that sums one atom's messages, as `Product` defines them, into `result`."""
    messages = code.private(result, layout.messages.size)
    messages.clear(layout.messages.size)
    edges = around.first, around.last, around.edges, EDGE_SIZE
    with code.loop_with_scalars(*edges, partial(_matrices, layout, around.harmonics)) as (index, matrix):
        edge = _Edge(layout, around, index)
        _Edge(layout, around, code.plus(index, 1)).prefetch()
        for source, products, start in layout.groups:
            with code.loop(0, layout.inputs.widths[source], code.lanes) as channel:
                sent = [edge.sent.at(channel)[place] for place in layout.inputs.components(source)]
                sums = messages.at(channel)
                weights = edge.weights(start, len(products), channel)
                for number, (weight, _) in zip(products, weights, strict=True):
                    places = layout.messages.components(number)
                    # The weight goes on whichever side has fewer components.
                    weighted = [weight * x for x in sent] if len(sent) < len(places) else None
                    for k, place in enumerate(places):
                        row = [matrix((number, k, a)) for a in range(len(sent))]
                        total = sums[place]
                        sums[place] = (
                            dot(row, weighted, total) if weighted else total + weight * dot(row, sent)
                        )
    if messages is not result:
        with code.loop(0, layout.messages.size, code.lanes) as place:
            result[place] = messages[place]


def coupled_size(layout: LayerLayout) -> int:
    """Return the floats of scratch space that `convolve_backward` needs."""
    return sum(len(_entries(p)) * layout.inputs.widths[p.source] for p in layout.layer.products)


def convolve_backward(
    code: Code,
    layout: LayerLayout,
    around: Neighbourhood,
    d_messages: Memory,
    scratch: Memory,
    gradients: Memory,
    d_sent: Memory | None,
) -> None:
    """Add to the edges' gradients and, unless it is None, to the derivatives by what the neighbours sent."""
    # The couplings times d_messages are the same for all the atom's edges.
    coupled = {}
    scratch = code.private(scratch, coupled_size(layout))
    for source, products, _ in layout.groups:
        coupled[source] = scratch
        count = sum(len(_entries(p)) for p in products.values())
        with code.loop(0, layout.inputs.widths[source], code.lanes) as channel:
            places = iter(range(0, count * code.lanes, code.lanes))
            for number, product in products.items():
                derivatives = [d_messages.at(channel)[place] for place in layout.messages.components(number)]
                for a, b in _entries(product):
                    scratch.at(channel, count)[next(places)] = dot(
                        product.coupling[a, b].tolist(), derivatives
                    )
        scratch = scratch.at(count * layout.inputs.widths[source])

    def channels(edge: _Edge, harmonic: Scalars, group: Any, channel: Index, sums: list[Any]) -> list[Any]:
        source, products, start = group
        places = layout.inputs.components(source)
        d_place, *flat = sums
        d_harmonics = {degree: [flat.pop(0) for _ in range(2 * degree + 1)] for degree in degrees}
        sent = [edge.sent.at(channel)[place] for place in places]
        target = d_sent and d_sent.at(edge.neighbour, layout.inputs.size).at(channel)
        d_inputs: list[Any] = [0.0] * len(places)
        table = coupled[source].at(channel, sum(len(_entries(p)) for p in products.values()))
        for product, (weight, slope) in zip(
            products.values(), edge.weights(start, len(products), channel), strict=True
        ):
            degree = _degree(product)
            harmonics = [harmonic((None, degree, m)) for m in range(2 * degree + 1)]
            d_weight = _product_backward(
                product, table, weight, sent, harmonics, d_inputs, d_harmonics.get(degree, [0.0])
            )
            d_place += slope * d_weight
            table = table.at(len(_entries(product)) * code.lanes)
        for place, derivative in zip(places, d_inputs, strict=True):
            if target:
                target.add(place, derivative)
        return [d_place, *(derivative for degree in degrees for derivative in d_harmonics[degree])]

    degrees = sorted(set(map(_degree, layout.layer.products)) - {0})
    edges = around.first, around.last, around.edges, EDGE_SIZE
    with code.loop_with_scalars(*edges, partial(_with_slopes, around.harmonics)) as (index, harmonic):
        edge = _Edge(layout, around, index)
        _Edge(layout, around, code.plus(index, 1)).prefetch()
        sums: list[Term] = [0.0] * (1 + sum(2 * degree + 1 for degree in degrees))
        for group in layout.groups:
            sums = code.fold(
                layout.inputs.widths[group[0]], code.lanes, sums, partial(channels, edge, harmonic, group)
            )
        components = [(degree, m) for degree in degrees for m in range(2 * degree + 1)]
        slopes = ((harmonic((axis, *component)) for component in components) for axis in range(3))
        gradients.at(index, GRADIENT_SIZE).add_totals([*(dot(row, sums[1:]) for row in slopes), sums[0]])


def _entries(product: Product) -> list[tuple[int, int]]:
    """Return the components of the input and of the harmonic that meet at all."""
    return [(a, b) for a, b in np.argwhere(product.coupling.any(axis=2)).tolist()]


def _product_backward(
    product: Product,
    coupled: Memory,
    weight: Vector,
    inputs: Sequence[Term],
    harmonics: Sequence[Term],
    d_inputs: list[Any],
    d_harmonics: list[Any],
) -> Any:
    """For E = weight Σ coupled[a, b] inputs[a] harmonics[b], add to both lists and return dE/dweight."""
    if np.array_equal(product.coupling, np.eye(len(inputs))[:, :, None]):
        # A dot product, for which all of `coupled` is one value.
        weighted = weight * coupled[0]
        for a, (x, y) in enumerate(zip(inputs, harmonics, strict=True)):
            d_inputs[a] += weighted * y
            d_harmonics[a] += weighted * x
        return coupled[0] * dot(inputs, harmonics)
    entries = [(a, b, n * coupled.code.lanes) for n, (a, b) in enumerate(_entries(product))]
    if len(inputs) > len(harmonics):
        # E is symmetric in the two, and the outer loop is the costlier.
        entries = [(b, a, place) for a, b, place in entries]
        inputs, harmonics, d_inputs, d_harmonics = harmonics, inputs, d_harmonics, d_inputs
    d_weight: Any = 0.0
    for a, outer in enumerate(inputs):
        weighted = weight * outer
        total = 0.0
        for b, place in (entry[1:] for entry in entries if entry[0] == a):
            value = coupled[place]
            total += value * harmonics[b]
            d_harmonics[b] += value * weighted
        d_inputs[a] += weight * total
        d_weight += total * outer
    return d_weight
