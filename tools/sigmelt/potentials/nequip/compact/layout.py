"""Which networks are compact, and where their kernels find everything."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sigmelt.numerics.jit import aligned, whole_vectors

from ..layout import Features, Layout, packed_both_ways, padded
from ..network import Array, Block, Mixing, Network, Product

# The width of the vectors that concern one atom, and the most channels that are summed over edges at once.
GROUP = 4
# Of any degree above 0. With twice as many, vectors of channels are faster by a quarter.
_MOST_CHANNELS = 8


def is_compact(network: Network) -> bool:
    """Whether it is a small network of two layers, without a short cut past the first or the second."""
    if len(network.layers) != 2 or not np.array_equal(network.cutoffs_A, network.cutoffs_A.T):
        return False
    first, last = network.layers
    degrees = list(range(len(network.harmonics)))
    tensors = last.inputs[1:]
    # Scalars gain nothing from vectors of edges, and must be transposed.
    scalars = max(layer.inputs[0].channels for layer in network.layers)
    return (
        scalars <= sum(block.channels * block.size for block in tensors)
        and not first.inputs_to_hidden
        and all(gate.carried is None for gate in first.gates + last.gates)
        and [block.degree for block in first.messages] == degrees == [block.degree for block in last.inputs]
        and [product.source for product in last.products] == degrees
        and len(last.hidden) == 1
        and all(map(_is_plain, first.products + last.products))
        and all(block.channels <= _MOST_CHANNELS for block in tensors)
    )


def _is_plain(product: Product) -> bool:
    """A scalar times a harmonic, or a dot product."""
    size = product.coupling.shape[1]
    return np.array_equal(product.coupling.ravel(), np.eye(size).ravel())


class CompactLayout(Layout):
    """An atom's state holds the last layer's hidden features and outputs, and SENT the first layer's hidden.

    The first layer's radial table has a part for each element of the neighbour, with the embedding multiplied
    in. Its columns above degree 0 also have the linear map, so that their sums are hidden features already.
    The last layer's D_SENT holds its messages, and its SENT the derivatives by them.
    """

    def __init__(self, network: Network, lanes: int) -> None:
        first, last = network.layers
        of_scalars = [mixing for mixing in first.messages_to_hidden if mixing.source == 0]
        of_tensors = sorted((m for m in first.messages_to_hidden if m.source), key=lambda m: m.source)
        narrowed = replace(first, products=first.products[:1], messages_to_hidden=of_scalars)
        super().__init__(replace(network, layers=[narrowed, last]), GROUP)
        self.edge_lanes = lanes
        self.l_max = len(of_tensors)
        # By degree from 1, the hidden block of the first layer.
        self.tensor_blocks = [mixing.target for mixing in of_tensors]
        sent = (network.embedding[:, None] @ first.inputs_to_sent[0].weights)[:, None]
        # A harmonic's length, which is the same in all directions. Along z, only the first monomial is left.
        lengths = [float(np.linalg.norm(table[0])) for table in network.harmonics]
        scalars, *tensors = (p.weights * sent * n for p, n in zip(first.products, lengths, strict=True))
        tensors = [table @ m.weights[0] for table, m in zip(tensors, of_tensors, strict=True)]
        # The last layer's edges are seen from the end that sends, where odd harmonics change sign.
        seen_back = [
            p.weights[None] * n * (-1) ** p.source for p, n in zip(last.products, lengths, strict=True)
        ]
        # By layer, with one block for each degree.
        self.columns = [
            Features([Block(table.shape[-1], 0) for table in tables], 1)
            for tables in ([scalars, *tensors], seen_back)
        ]
        self.radial = [self._joined([scalars, *tensors]), self._joined(seen_back)]
        self.sent_sizes = [self.layers[0].hidden.size, whole_vectors(self.columns[1].size, lanes)]
        # The last layer's messages are one block, of its table's columns.
        messages = Features([Block(self.columns[1].size, 0)], GROUP)
        joined = Mixing(0, 0, np.concatenate([mixing.weights for mixing in last.messages_to_hidden], 1))
        weights = [self.weights]
        self.receive, self.receive_back = packed_both_ways(weights, [joined], messages, self.layers[1].hidden)
        self.weights = aligned(np.concatenate(weights))
        self.hidden_at = [0]
        self.inputs_at = [self.layers[1].hidden.size]
        self.state_size = self.layers[1].hidden.size + self.layers[1].outputs.size

    def _joined(self, tables: Sequence[Array]) -> Array:
        """(element, interval, power, channel) → (element and interval, vector of channels, power, lane)."""
        lanes = self.edge_lanes
        table = np.concatenate(tables, -1)
        table = padded(table, whole_vectors(table.shape[-1], lanes))
        return aligned(table.reshape(-1, table.shape[2], table.shape[3] // lanes, lanes).swapaxes(1, 2))

    def signature(self) -> Iterator[object]:
        """Yield all that the machine code depends on."""
        yield from super().signature()
        yield self.edge_lanes, self.tensor_blocks, self.intervals
