"""A NequIP model as plain arrays, with all normalisation multiplied in and all unused features left out."""

import io
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np

Array = np.ndarray[Any, Any]
Activation = Literal["silu", "tanh", "abs", "shifted_softplus"]


class Unsupported(Exception):
    """Why our compiled kernels cannot run a model, which nequip's own code must then run."""


@dataclass(frozen=True)
class Block:
    """`channels` copies of one irrep, whose l is `degree`."""

    channels: int
    degree: int

    @property
    def size(self) -> int:
        """The irrep's dimension, 2l + 1."""
        return 2 * self.degree + 1


@dataclass(frozen=True)
class Mixing:
    """A term of a linear map, which adds one block's channels to another's."""

    source: int
    target: int
    weights: Array  # (1 or n_types, source channels, target channels)


@dataclass(frozen=True)
class Product:
    """message[k] = Σ_neighbours weight(r) Σ_ab coupling[a, b, k] input[a] harmonic[b], channel by channel."""

    source: int
    coupling: Array
    # (n_intervals, n_powers, channels): polynomials on equal intervals of r / cutoff.
    weights: Array


@dataclass(frozen=True)
class Gate:
    """output = factor × activation(hidden[scalars]) [× hidden[gated]] [+ input[carried]]."""

    activation: Activation
    factor: float
    scalars: int
    gated: int | None
    carried: int | None


@dataclass(frozen=True)
class Layer:
    """inputs → sent to the neighbours → one message per product → hidden → one output per gate."""

    inputs: list[Block]
    inputs_to_sent: list[Mixing]
    products: list[Product]
    hidden: list[Block]
    messages_to_hidden: list[Mixing]
    inputs_to_hidden: list[Mixing]
    gates: list[Gate]

    @property
    def messages(self) -> list[Block]:
        """The irreps of the summed messages, one for each product."""
        return [Block(self.inputs[p.source].channels, p.coupling.shape[2] // 2) for p in self.products]

    @property
    def outputs(self) -> list[Block]:
        """The irreps that the layer gives, one for each gate."""
        return [self.hidden[gate.scalars if gate.gated is None else gate.gated] for gate in self.gates]


@dataclass(frozen=True)
class Readout:
    """Matrices with an activation between them, then a scale and a shift for each type."""

    matrices: list[Array]
    activation: Array  # values on equal steps from -limit to limit
    limit: float
    scales_eV: Array  # (n_types,)
    shifts_eV: Array


@dataclass(frozen=True)
class Repulsion:
    """The ZBL repulsion.

    An edge adds strength / r × screening(r × inverse length) × envelope(r / cutoff) to its centre.
    """

    strengths_eV_A: Array  # (n_types, n_types)
    inverse_lengths: Array  # (n_types, n_types), in steps of `screening` per Å
    screening: Array
    envelope: Array  # on equal steps from 0 to 1


@dataclass(frozen=True)
class Probe:
    """A structure, with what the stock model gives for it in double precision."""

    numbers: Array
    positions_A: Array
    cell_A: Array
    energies_eV: Array
    forces_eV_per_A: Array
    stress_eV_per_A3: Array


@dataclass(frozen=True)
class Network:
    """A whole model, with the test structures on which it must agree with the stock one."""

    elements: list[str]
    cutoffs_A: Array  # (centre's type, neighbour's type)
    # By degree: (n_monomials, 2 × degree + 1), over the unit vector's monomials in the order of `monomials`.
    harmonics: list[Array]
    embedding: Array  # (n_types, channels)
    layers: list[Layer]
    readout: Readout
    repulsion: Repulsion | None
    probes: list[Probe]


def monomials(degree: int) -> list[tuple[int, int, int]]:
    """Return the powers of x, y and z."""
    return [(x, y, degree - x - y) for x in range(degree + 1) for y in range(degree + 1 - x)]


def to_bytes(network: Network) -> bytes:
    """Return the network as MessagePack, with each array as a .npy file."""

    def packed(array: Array) -> bytes:
        np.save(stream := io.BytesIO(), array, allow_pickle=False)
        return stream.getvalue()

    return msgspec.msgpack.encode(network, enc_hook=packed)


def from_bytes(content: bytes) -> Network:
    """Return the network that `to_bytes` wrote."""
    return msgspec.msgpack.decode(content, type=Network, dec_hook=lambda _, npy: np.load(io.BytesIO(npy)))
