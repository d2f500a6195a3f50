"""Rattled B2 FeO, for the example, the tests and the benchmarks."""

import numpy as np

from libsigio.structure import Structure


def rattled_feo(seed, volume_A3=None):
    """Strain the cube by about 2% and move each atom by 0.07 Å per axis. The volume is 12.6 to 13.5 Å³."""
    random = np.random.default_rng(seed)
    drawn_A3, strain = random.uniform(12.6, 13.5), random.normal(0, 0.02, (3, 3))
    cell = np.eye(3) + (strain + strain.T) / 2
    cell *= ((volume_A3 or drawn_A3) / np.linalg.det(cell)) ** (1 / 3)
    positions = np.array([[0, 0, 0], [0.5, 0.5, 0.5]]) @ cell + random.normal(0, 0.07, (2, 3))
    return Structure.of(["Fe", "O"], cell.round(6), positions.round(6))
