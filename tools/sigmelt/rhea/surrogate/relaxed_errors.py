"""What a fit cannot vouch for in a relaxation: the energy gained, and a way off the lattice that it misses.

A fit's posterior allows for too little data, but not for what its features cannot describe. So it tells
which cells are the less certain, and a factor gives the size. The constants were set on 2,600 frames of the
nine-element benchmark and on ten smaller sets, labelled by SevenNet-0, a MEAM, EMT and DFT.
"""

from typing import NamedTuple

import numpy as np

from libsigio.units import Floats

from ..lattice.parents import Decoration
from ..lattice.relaxation import MAX_RELAXED_SHEAR, LeftLattice, Relaxed
from .model import FoldModel

# A fit's relaxation is given up at this share of the lattice's limits. Few beyond it have a usable error,
# and only about half of those that reach the limits do so in truth.
FARTHEST = 0.7
# The error of the energy gained, over its posterior standard deviation. It was 2 to 6 in those sets.
_GAIN_FACTOR = 4
# A stiffness may be this many posterior standard deviations too high: about two of its real errors.
_STIFFNESS_MARGIN = 9
# It is taken over this shear, half way to the limit.
_PROBE_SHEAR = MAX_RELAXED_SHEAR / 2
# A relaxation that is known better, per atom, is slight or is fitted closely, and need only not end on a
# saddle. Such are those of sets of ideal and relaxed cells, whose fits mean nothing beyond the next shear.
_WELL_KNOWN_EV = 6e-4
_SLIGHT_SHEAR = 0.015
# A strain that symmetry forbids stays below this.
_ROUNDING = 1e-7
# The Burgers path from hcp to bcc: the strain of the basal plane, and each plane's shuffle in units of a.
_BURGERS_STRAIN = np.log(3 / 2) / 4
_BURGERS_SHUFFLE = 3**0.5 / 12
# The share of that path at which it is probed: a barrier has its top about there.
_BURGERS_SHARE = 0.6


class RelaxedErrors(NamedTuple):
    """Per atom. They add to the others in quadrature."""

    gain_eV: float
    # What the crystal would gain by shearing to its limit, if it were as soft as the fit leaves possible.
    slip_eV: float


def relaxed_errors(
    model: FoldModel, decoration: Decoration, relaxed: Relaxed, draws_eV: Floats, ideal_draws_eV: Floats
) -> RelaxedErrors:
    """Return the errors, or raise LeftLattice if hcp may turn into bcc.

    The draws (n_draws,) are of the errors per atom of the relaxed cell and of the ideal one.
    """
    gain_eV = _GAIN_FACTOR * _rms(draws_eV - ideal_draws_eV)
    size, margin = (_SLIGHT_SHEAR, 0) if gain_eV < _WELL_KNOWN_EV else (_PROBE_SHEAR, _STIFFNESS_MARGIN)

    def least_rise_eV(*cells: tuple[Floats, Floats]) -> float:
        """Return how far these lie above the relaxed cell on average, less the margin."""
        numbers = decoration.numbers
        found = [(model.energy_eV(numbers, *cell), model.draws_eV(numbers, *cell)) for cell in cells]
        energy_eV, mean_draws_eV = (np.mean(column, axis=0) for column in zip(*found, strict=True))
        rise_eV = energy_eV / len(numbers) - relaxed.energy_eV_per_atom
        return float(rise_eV - margin * _rms(mean_draws_eV - draws_eV))

    if any(least_rise_eV(cell) < 0 for cell in toward_bcc(decoration, relaxed, _BURGERS_SHARE)):
        raise LeftLattice("it may follow the Burgers path")
    # The mean of both senses is free of the stress's own error.
    rises_eV = [
        least_rise_eV(*(_strained(relaxed, shear * signed) for signed in (size, -size)))
        for shear in allowed_shears(relaxed.strain)
    ]
    return RelaxedErrors(gain_eV, -min([0, *rises_eV]) * (MAX_RELAXED_SHEAR / size) ** 2)


def allowed_shears(strain: Floats) -> list[Floats]:
    """Return the tetragonal and the trigonal shear that this strain has, (3, 3), scaled to a shear of 1.

    They are those of C11 - C12 and C44 if it is cubic. One that symmetry forbids is absent from a relaxation.
    """
    diagonal = np.diag(np.diag(strain))
    tetragonal = diagonal - np.trace(strain) / 3 * np.eye(3)
    trigonal = np.sign(strain) * (np.abs(strain - diagonal) > _ROUNDING)
    sizes = np.abs(np.linalg.eigvalsh(np.array([tetragonal, trigonal]))).max(1)
    return [
        shear / size for shear, size in zip((tetragonal, trigonal), sizes, strict=True) if size > _ROUNDING
    ]


def toward_bcc(decoration: Decoration, relaxed: Relaxed, share: float) -> list[tuple[Floats, Floats]]:
    """Return an hcp crystal's cell and positions at this share of each of its three Burgers paths.

    There are none for another lattice, or where symmetry keeps the basal plane hexagonal.
    """
    strain = relaxed.strain
    if not decoration.lattice.has_c_axis or np.hypot(strain[0, 0] - strain[1, 1], strain[0, 1]) < _ROUNDING:
        return []
    a_A = np.linalg.norm(np.linalg.solve(decoration.supercell, relaxed.cell_A)[:2], axis=1).mean()
    shuffles_A = share * _BURGERS_SHUFFLE * a_A * (2 * decoration.sites[:, 3] - 1)
    cells = []
    for angle in np.radians([90, 210, 330]):
        along = np.array([np.cos(angle), np.sin(angle), 0])
        shear = share * _BURGERS_STRAIN * (np.diag([1, 1, 0]) - 2 * np.outer(along, along))
        cells.append(_strained(relaxed, shear, np.outer(shuffles_A, along)))
    return cells


def _strained(relaxed: Relaxed, log_strain: Floats, moves_A: Floats | float = 0) -> tuple[Floats, Floats]:
    stretches, axes = np.linalg.eigh(log_strain)
    deformation = axes * np.exp(stretches) @ axes.T
    return relaxed.cell_A @ deformation, (relaxed.positions_A + moves_A) @ deformation


def _rms(draws_eV: Floats) -> float:
    return float(np.sqrt(np.square(draws_eV).mean()))
