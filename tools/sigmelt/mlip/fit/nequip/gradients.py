"""A batch's loss, and its gradient by the network's weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..settings import Weights
from .batches import Graph
from .loss import Residuals
from .model import Network


@dataclass(frozen=True)
class Objective:
    """What a batch's loss depends on, besides its frames and the network."""

    weights: Weights
    atoms_per_frame: float
    # Of earlier batches' errors in energy per atom: their mean, and their RMS about it.
    offset_eV: float
    scatter_eV: float
    # This batch's share in the running mean square.
    share: float


class Gradient(NamedTuple):
    """A batch's loss with its gradient, and the mean and variance of its errors in energy per atom."""

    loss: float
    by_parameter: Sequence[Tensor]
    # None if the batch has no energy, or the network no shifts.
    energy_moments_eV: tuple[float, float] | None


def gradient_of(network: Network, batch: Sequence[Graph], objective: Objective) -> Gradient:
    """Return the gradient of the loss per frame.

    The error per atom that all energies share is left out: the shifts take it up, and are fitted exactly at
    the end. Charging the network for it would bury the differences between frames, which are all that matter.
    """
    residuals = Residuals.of([graph.frame for graph in batch], network(batch))
    offset_eV: Tensor | float = 0.0
    scatter_eV = objective.scatter_eV
    moments = None
    if network.shifts_eV is not None and len(residuals.energies_eV):
        mean_eV = residuals.mean_energy_eV
        offset_eV = mean_eV if len(residuals.energies_eV) > 1 else objective.offset_eV
        variance = (residuals.energies_eV - offset_eV).square().mean().item()
        scatter_eV = updated_rms(scatter_eV, variance, objective.share)
        moments = mean_eV.item(), variance
    loss = residuals.loss(offset_eV, objective.weights, objective.atoms_per_frame, scatter_eV) / len(batch)
    return Gradient(
        loss.item(), torch.autograd.grad(loss, network.parameters, materialize_grads=True), moments
    )


def updated_rms(rms: float, mean_square: float, share: float) -> float:
    """Return a running root mean square, once a new mean square has taken that share of it."""
    return float(((1 - share) * rms**2 + share * mean_square) ** 0.5)
