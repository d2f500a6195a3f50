"""The loss: the Euclidean norms of the errors in energy, force and stress.

Norms, and not their squares, keep the three in balance whatever the size of the errors, and stop the hottest
frames from drowning the rest.
"""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import torch
from nequip.data import AtomicDataDict as Keys
from torch import Tensor

from libsigio.labelled import Labelled

from ..settings import Weights, label_weight

# What 1 eV/atom of energy, and of stress times volume, counts for in eV/Å of force. The first is for a frame
# of one atom: a larger frame's energy per atom scatters less, and counts more, by the root of its size.
_ENERGY_PER_A = 5.0
_STRESS_PER_A = 1.0
# Under this size, in eV or eV/Å, an error counts by its square, so that the loss is smooth.
_ROUNDING = 1e-3


class Residuals(NamedTuple):
    """Predicted minus labelled, for the labels that there are."""

    energies_eV: Tensor  # (n_energies, 1), per atom
    forces_eV_per_A: Tensor  # (n_forces, 3)
    virials_eV: Tensor  # (n_stresses, 9), per atom
    label_weights: Tensor  # (n_energies, 1), on the squares of `energies_eV`

    @classmethod
    def of(cls, frames: Sequence[Labelled], output: dict[str, Tensor]) -> Residuals:
        """Return the residuals of a model's `output` for a batch of these frames."""
        sizes = [len(frame.numbers) for frame in frames]
        energies = output[Keys.TOTAL_ENERGY_KEY]
        forces = output[Keys.FORCE_KEY]
        stresses = output[Keys.STRESS_KEY]
        found = [[energies.new_empty(0, width)] for width in (1, 3, 9, 1)]
        for frame, size, energy, force, stress in zip(
            frames, sizes, energies, torch.split(forces, sizes), stresses, strict=True
        ):
            if frame.energy_eV is not None:
                found[0].append((energy[None] - frame.energy_eV) / size)
                found[3].append(energies.new_full((1, 1), label_weight(frame)))
            if frame.forces_eV_per_A is not None:
                difference = force - force.new_tensor(frame.forces_eV_per_A)
                if not frame.has_forces.all():
                    known = torch.as_tensor(frame.has_forces, device=force.device)
                    difference = difference.where(known, 0)[known.any(1)]
                found[1].append(difference)
            if frame.stress_eV_per_A3 is not None:
                difference = stress - stress.new_tensor(frame.stress_eV_per_A3)
                found[2].append(difference.view(1, 9) * (frame.volume_A3 / size))
        return cls(*map(torch.cat, found))

    @property
    def mean_energy_eV(self) -> Tensor:
        """The error per atom that the energies share, in which noisy labels count less."""
        return (self.label_weights * self.energies_eV).sum() / self.label_weights.sum()

    def loss(
        self, offset_eV: Tensor | float, weights: Weights, atoms_per_frame: float, scatter_eV: float = 0.0
    ) -> Tensor:
        """Return the sum over frames, with the energies' common error taken to be `offset_eV` per atom.

        Errors in energy within `scatter_eV` count by their squares, so that good frames add little noise.
        """
        energy_weight = weights.energy * _ENERGY_PER_A * sqrt(atoms_per_frame)
        weighted_eV = self.label_weights.sqrt() * (self.energies_eV - offset_eV)
        return (
            energy_weight * _lengths(weighted_eV, max(scatter_eV, _ROUNDING))
            + _lengths(self.forces_eV_per_A) / atoms_per_frame
            + weights.stress * _STRESS_PER_A * _lengths(self.virials_eV)
        )


def _lengths(rows: Tensor, rounding: float = _ROUNDING) -> Tensor:
    return (rows.square().sum(1) + rounding**2).sqrt().sum()
