"""From the last layer's features to each atom's energy."""

import numpy as np

from libsigio.units import Floats, Ints
from sigmelt.numerics.splines import cubics_at

from .network import Readout


def read_out(readout: Readout, activation: Floats, features: Floats, types: Ints) -> tuple[Floats, Floats]:
    """Return the energies in eV, (n_atoms,), and their derivatives by `features`, (n_atoms, n_channels).

    `activation` has the cubic pieces of the readout's own.
    """
    values = features.astype(float) @ readout.matrices[0]
    steps = len(activation) / (2 * readout.limit)
    slopes = []
    for matrix in readout.matrices[1:]:
        values, slope = cubics_at(activation, (values + readout.limit) * steps)
        values = values @ matrix
        slopes.append(slope * steps)
    gradient = readout.scales_eV.take(types)[:, None]
    energies_eV = (values * gradient)[:, 0] + readout.shifts_eV.take(types)
    for matrix, slope in zip(readout.matrices[:0:-1], slopes[::-1], strict=True):
        gradient = gradient @ matrix.T * slope
    return energies_eV, np.dot(gradient, readout.matrices[0].T)
