"""The message-passing network that corrects the ridge fit, on e3nn."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import torch
from ase.data import atomic_numbers
from e3nn import o3
from e3nn.math import soft_one_hot_linspace
from e3nn.nn import FullyConnectedNet, Gate
from torch import Tensor, nn

from libsigio.units import Floats
from sigmelt.potentials.devices import chosen_device

from .base import Estimate, Estimates
from .descriptors.features import ANGLE_CUTOFF, Described
from .descriptors.irreps import projectors, unit_harmonics
from .model import Correction, Scope

# Stored models depend on these sizes: scalar features, tensors of each order, and radial basis functions.
_WIDTH = 64
_TENSORS = 16
_GAUSSIANS = 10
# The usual number within the cutoff, by which sums of messages are scaled.
_NEIGHBOURS = 26
_EDGES = o3.Irreps.spherical_harmonics(2)
# Outputs per element: the leading components of the dynamic part, then the level.
CHANNELS = 5


@dataclass(frozen=True)
class Graph:
    """Several cells as one graph."""

    kinds: Tensor  # (n_atoms,), positions among the model's elements
    cells: Tensor
    volumes: Tensor  # (n_atoms, 1), scaled ln V
    centres: Tensor  # (n_edges,)
    others: Tensor
    vectors: Tensor  # (n_edges, 3), in each cell's unit of length

    @classmethod
    def of(
        cls, cells: Sequence[Described], scope: Scope, volume: tuple[float, float], device: torch.device
    ) -> Self:
        """Join the cells. `volume` is the centre and half-width of ln V in training."""
        kind_of = {atomic_numbers[e]: k for k, e in enumerate(scope.elements)}
        parts = []
        first = 0
        for k, cell in enumerate(cells):
            around = cell.around
            count = len(cell.around.atoms)
            vectors = around.vectors_A / cell.length_A
            lengths = np.linalg.norm(vectors, axis=2)
            centres, slots = np.nonzero((lengths > 0) & (lengths < ANGLE_CUTOFF))
            scaled = np.full(
                (count, 1), np.clip((cell.log_volume - volume[0]) / volume[1], -1.5, 1.5), np.float32
            )
            nodes = [kind_of[number] for number in around.numbers[:, 0]], np.full(count, k), scaled
            edges = (
                first + centres,
                first + around.atoms[centres, slots],
                vectors[centres, slots].astype(np.float32),
            )
            parts.append((*nodes, *edges))
            first += count
        return cls(
            *(torch.as_tensor(np.concatenate(part), device=device) for part in zip(*parts, strict=True))
        )


class _Interaction(nn.Module):
    def __init__(self, inputs: o3.Irreps, tensors: str) -> None:
        super().__init__()
        gated = o3.Irreps(tensors)
        self.gate = Gate(
            f"{_WIDTH}x0e", [nn.functional.silu], f"{gated.num_irreps}x0e", [torch.sigmoid], gated
        )
        paths = [
            (i, j, (count, product))
            for i, (count, ours) in enumerate(inputs)
            for j, (_, edge) in enumerate(_EDGES)
            for product in ours * edge
            if product in self.gate.irreps_in
        ]
        messages = o3.Irreps([path[2] for path in paths])
        instructions = [(i, j, k, "uvu", True) for k, (i, j, _) in enumerate(paths)]
        self.product = o3.TensorProduct(inputs, _EDGES, messages, instructions, shared_weights=False)
        self.radial = FullyConnectedNet(
            [_GAUSSIANS, _WIDTH, _WIDTH, self.product.weight_numel], nn.functional.silu
        )
        self.mix = o3.Linear(messages, self.gate.irreps_in)
        self.own = o3.Linear(inputs, self.gate.irreps_in)

    def forward(self, features: Tensor, graph: Graph, harmonics: Tensor, radial: Tensor) -> Tensor:
        messages = self.product(features[graph.others], harmonics, self.radial(radial))
        summed = messages.new_zeros(len(features), messages.shape[1]).index_add(0, graph.centres, messages)
        gated: Tensor = self.gate(self.mix(summed / _NEIGHBOURS**0.5) + self.own(features))
        return gated


@cache
def _matrix_basis(angular_momentum: int) -> Floats:
    """Return flattened matrices that turn as e3nn's harmonics of l = 2 and 4, shape (14, size²)."""
    directions = np.random.default_rng(0).normal(size=(64, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    ours = unit_harmonics(angular_momentum, directions)
    dyads = (ours[:, :, None] * ours[:, None]).reshape(len(ours), -1)
    basis = np.zeros((14, ours.shape[1] ** 2))
    for degree, rows, projector in zip(
        (2, 4), np.split(basis, [5]), projectors(angular_momentum), strict=False
    ):
        theirs = o3.spherical_harmonics(degree, torch.as_tensor(directions), False).numpy()
        rows[:] = np.linalg.lstsq(theirs, dyads @ projector)[0]
        rows /= np.linalg.norm(rows[0])
    return basis


class Network(nn.Module):
    """Two gated, equivariant interaction layers, with a linear readout for each element and for μ."""

    def __init__(self, scope: Scope) -> None:
        super().__init__()
        self.scope = scope
        count = len(scope.elements)
        self.embedding = nn.Embedding(count, _WIDTH)
        self.slope = nn.Embedding(count, _WIDTH)
        first = _Interaction(o3.Irreps(f"{_WIDTH}x0e"), f"{_TENSORS}x1o + {_TENSORS}x2e")
        second = _Interaction(first.gate.irreps_out, f"{_TENSORS}x2e + {_TENSORS}x4e")
        self.layers = nn.ModuleList([first, second])
        outputs = f"{CHANNELS}x0e + {CHANNELS}x2e + {CHANNELS}x4e"
        self.readouts = nn.ModuleDict({e: o3.Linear(second.gate.irreps_out, outputs) for e in scope.shells})
        self.mu = o3.Linear(second.gate.irreps_out, "0e")
        # It starts as no correction at all.
        for parameter in [*self.readouts.parameters(), *self.mu.parameters()]:
            nn.init.zeros_(parameter)

    def forward(self, graph: Graph) -> tuple[dict[str, tuple[Tensor, Tensor]], Tensor]:
        """Return each element's parts, (site, channel) and (site, size², channel), and each cell's μ."""
        lengths = graph.vectors.norm(dim=1)
        radial = soft_one_hot_linspace(lengths, 0.6, ANGLE_CUTOFF, _GAUSSIANS, basis="gaussian", cutoff=False)
        envelope = 4 * (1 - (lengths[:, None] / ANGLE_CUTOFF) ** 2) ** 2
        harmonics = envelope * o3.spherical_harmonics(_EDGES, graph.vectors, True, "component")
        features = self.embedding(graph.kinds) + 0.3 * graph.volumes * self.slope(graph.kinds)
        for layer in self.layers:
            features = layer(features, graph, harmonics, radial * _GAUSSIANS**0.5)
        sites = {}
        for element, momentum in self.scope.momenta.items():
            values = self.readouts[element](features[graph.kinds == self.scope.elements.index(element)])
            scalars, two, four = values.split([CHANNELS, 5 * CHANNELS, 9 * CHANNELS], dim=1)
            tensors = torch.cat([two.unflatten(1, (CHANNELS, 5)), four.unflatten(1, (CHANNELS, 9))], dim=2)
            sites[element] = scalars, (tensors @ tensors.new_tensor(_matrix_basis(momentum))).mT
        counts = torch.bincount(graph.cells)
        return sites, features.new_zeros(len(counts)).index_add(
            0, graph.cells, self.mu(features)[:, 0]
        ) / counts


@dataclass(frozen=True)
class Corrector:
    """Call it with cells to get what is added to the ridge fit's estimates."""

    network: Network
    correction: Correction
    device: torch.device

    @classmethod
    def load(cls, scope: Scope, correction: Correction, device: str) -> Self:
        """Return the network with its trained parameters, on `device`."""
        network = Network(scope)
        with torch.no_grad():
            for name, parameter in network.named_parameters():
                parameter.copy_(torch.as_tensor(correction.parameters[name]))
        return cls(network.to(chosen := chosen_device(device)), correction, chosen)

    def __call__(self, cells: Sequence[Described]) -> Estimates:
        with torch.no_grad():
            sites, mu = self.network(Graph.of(cells, self.network.scope, self.correction.volume, self.device))
        found = Estimates(mu_eV=self.correction.mu_eV * mu.cpu().double().numpy())
        for element, to_eV in self.correction.outputs.items():
            isotropic, traceless = (part.cpu().double().numpy() for part in sites[element])
            found.sites[element] = {
                name: Estimate(isotropic @ scale, traceless @ scale, np.zeros(len(isotropic)))
                for name, scale in to_eV.items()
            }
        return found
