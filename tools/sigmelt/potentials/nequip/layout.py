"""Where the fused kernels find everything, for one width of vector."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sigmelt.numerics.jit import aligned, whole_vectors

from .network import Array, Block, Layer, Mixing, Network, Product


class Features:
    """Blocks one after another. Within a block: component, then channel, padded to whole vectors."""

    size: int

    def __init__(self, blocks: Sequence[Block], lanes: int) -> None:
        self.blocks = blocks
        self.widths = [whole_vectors(block.channels, lanes) for block in blocks]
        sizes = [width * block.size for width, block in zip(self.widths, blocks, strict=True)]
        *self.starts, self.size = np.cumsum([0, *sizes]).tolist()

    def components(self, block: int) -> range:
        """Return the place of each component's first channel."""
        start = self.starts[block]
        width = self.widths[block]
        return range(start, start + self.blocks[block].size * width, width)


@dataclass(frozen=True)
class Matrix:
    """A Mixing among the packed weights."""

    source: int
    target: int
    start: int
    type_stride: int  # 0 if all types share it


@dataclass(frozen=True)
class Linear:
    sources: Features
    targets: Features
    matrices: list[Matrix]


class LayerLayout:
    def __init__(self, layer: Layer, lanes: int, weights: list[Array]) -> None:
        """Append the layer's matrices to `weights`."""

        both_ways = partial(packed_both_ways, weights)
        self.layer = layer
        self.inputs = Features(layer.inputs, lanes)
        self.messages = Features(layer.messages, lanes)
        self.hidden = Features(layer.hidden, lanes)
        self.outputs = Features(layer.outputs, lanes)
        self.send, self.send_back = both_ways(layer.inputs_to_sent, self.inputs, self.inputs)
        self.receive, self.receive_back = both_ways(layer.messages_to_hidden, self.messages, self.hidden)
        self.keep, self.keep_back = both_ways(layer.inputs_to_hidden, self.inputs, self.hidden)
        # By input block: its products, and where their weights start in a row of the radial table.
        self.groups: list[tuple[int, dict[int, Product], int]] = []
        self.powers = layer.products[0].weights.shape[1]
        columns = list[Array]()
        for source, width in enumerate(self.inputs.widths):
            if products := {n: p for n, p in enumerate(layer.products) if p.source == source}:
                self.groups.append((source, products, sum(part.shape[1] for part in columns)))
                table = padded(np.stack([p.weights for p in products.values()], axis=1), width)
                # In the order of use: vector of channels, product, power, lane.
                columns.append(
                    np.moveaxis(table.reshape(*table.shape[:3], -1, lanes), 3, 1).reshape(len(table), -1)
                )
        self.radial = aligned(np.hstack(columns))


class Layout:
    """An atom's state holds each layer's inputs and hidden features, and the last outputs.

    On the way back the gradients take the place of the inputs and outputs.
    """

    def __init__(self, network: Network, lanes: int) -> None:
        self.network = network
        self.lanes = lanes
        weights = [padded(network.embedding, Features(network.layers[0].inputs, lanes).size).ravel()]
        self.layers = [LayerLayout(layer, lanes, weights) for layer in network.layers]
        self.weights = aligned(np.concatenate(weights))
        sizes = [size for layer in self.layers for size in (layer.inputs.size, layer.hidden.size)]
        *starts, self.state_size = np.cumsum([0, *sizes, self.layers[-1].outputs.size]).tolist()
        self.inputs_at = starts[::2]
        self.hidden_at = starts[1::2]
        self.radial = [layer.radial for layer in self.layers]
        self.intervals = len(self.radial[0])
        self.sent_sizes = [layer.inputs.size for layer in self.layers]

    def signature(self) -> Iterator[object]:
        """Yield all that the machine code depends on. Models that differ only in their weights share it."""
        yield self.lanes, len(self.network.elements), [table.tolist() for table in self.network.harmonics]
        for layout in self.layers:
            layer = layout.layer
            yield layer.inputs, layer.hidden, layer.gates, layout.powers
            yield [(product.source, product.coupling.tolist()) for product in layer.products]
            yield [linear.matrices for linear in (layout.send, layout.receive, layout.keep)]


def packed_both_ways(
    weights: list[Array], mixings: list[Mixing], sources: Features, targets: Features
) -> tuple[Linear, Linear]:
    """Append a linear map's matrices and their transposes to `weights`, and return where both are."""
    transposed = [Mixing(m.target, m.source, m.weights.swapaxes(1, 2)) for m in mixings]
    return _pack(mixings, sources, targets, weights), _pack(transposed, targets, sources, weights)


def _pack(mixings: list[Mixing], sources: Features, targets: Features, weights: list[Array]) -> Linear:
    matrices = []
    start = sum(map(len, weights))
    for mixing in sorted(mixings, key=lambda mixing: mixing.target):
        matrix = padded(mixing.weights, targets.widths[mixing.target])
        matrices.append(Matrix(mixing.source, mixing.target, start, matrix[0].size * (len(matrix) > 1)))
        weights.append(matrix.ravel())
        start += matrix.size
    return Linear(sources, targets, matrices)


def padded(values: Array, width: int) -> Array:
    """Return the values in single precision, with zeros that bring the last axis to `width`."""
    result = np.zeros((*values.shape[:-1], width), np.float32)
    result[..., : values.shape[-1]] = values
    return result
