"""The errors of a relaxed energy that no frame shows: of the energy gained, and of a shear that is missed.

A fit's posterior allows for too little data, but not for what its features cannot describe. So it tells
which cells are the less certain, and a factor gives the size. The constants were set on 2,600 frames of the
nine-element benchmark and on nine smaller sets, labelled by SevenNet-0, a MEAM and EMT. None is scored.
"""

from typing import NamedTuple

import numpy as np

from libsigio.units import Floats, Ints

from ..lattice.relaxation import MAX_RELAXED_SHEAR, Relaxed
from .model import FoldModel

# A fit's relaxation is given up at this share of the lattice's limits. Few beyond it have a usable error,
# and only about half of those that reach the limits do so in truth.
FARTHEST = 0.7
# The error of the energy gained, over its posterior standard deviation. It was 2 to 6 in those sets.
_GAIN_FACTOR = 4
# A shear stiffness may be this many posterior standard deviations too high: about two of its real errors.
_STIFFNESS_MARGIN = 9
# The stiffness is taken over this shear, half way to the limit.
_PROBE_SHEAR = MAX_RELAXED_SHEAR / 2
# A relaxation that is known better, per atom, is slight or is fitted closely, and need only not end on a
# saddle. Such are those of sets of ideal and relaxed cells, whose fits mean nothing beyond the next shear.
_WELL_KNOWN_EV = 6e-4
_SLIGHT_SHEAR = 0.015
# A strain that symmetry forbids stays below this.
_ROUNDING = 1e-7


class RelaxedErrors(NamedTuple):
    """Per atom. They add to the others in quadrature."""

    gain_eV: float
    # What the crystal would gain by shearing to its limit, if it were as soft as the fit leaves possible.
    slip_eV: float


def relaxed_errors(
    model: FoldModel, numbers: Ints, relaxed: Relaxed, draws_eV: Floats, gain_draws_eV: Floats
) -> RelaxedErrors:
    """Return the errors, from draws (n_draws,) of the relaxed energy and of the energy gained, per atom."""
    gain_eV = _GAIN_FACTOR * _rms(gain_draws_eV)
    size, margin = (_SLIGHT_SHEAR, 0) if gain_eV < _WELL_KNOWN_EV else (_PROBE_SHEAR, _STIFFNESS_MARGIN)
    least_rise_eV = 0.0
    for shear in allowed_shears(relaxed.strain):
        stretches, axes = np.linalg.eigh(shear)
        stretches *= size / np.abs(stretches).max()
        # The mean of both senses is free of the stress's own error.
        rise_eV = -relaxed.energy_eV_per_atom
        rise_draws_eV = -draws_eV
        for sense in (1, -1):
            deformation = axes * np.exp(sense * stretches) @ axes.T
            cell = numbers, relaxed.cell_A @ deformation, relaxed.positions_A @ deformation
            rise_eV += model.energy_eV(*cell) / len(numbers) / 2
            rise_draws_eV = rise_draws_eV + model.draws_eV(*cell) / 2
        least_rise_eV = min(least_rise_eV, rise_eV - margin * _rms(rise_draws_eV))
    return RelaxedErrors(gain_eV, -least_rise_eV * (MAX_RELAXED_SHEAR / size) ** 2)


def allowed_shears(strain: Floats) -> list[Floats]:
    """Return the tetragonal and the trigonal shear, each (3, 3), as far as this strain has them.

    They are those of C11 - C12 and C44 if it is cubic. One that symmetry forbids is absent from a relaxation.
    """
    diagonal = np.diag(np.diag(strain))
    tetragonal = diagonal - np.trace(strain) / 3 * np.eye(3)
    trigonal = np.sign(strain) * (np.abs(strain - diagonal) > _ROUNDING)
    return [shear for shear in (tetragonal, trigonal) if np.abs(shear).max() > _ROUNDING]


def _rms(draws_eV: Floats) -> float:
    return float(np.sqrt(np.square(draws_eV).mean()))
