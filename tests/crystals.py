"""Rattled crystals, for the example, the tests and the benchmarks."""

import numpy as np

from libsigio.structure import Structure

FCC = np.array([[0, 0, 0], [0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]])
BCC = np.array([[0, 0, 0], [0.5, 0.5, 0.5]])


def rattled(seed, symbols, vectors, sites, volumes_A3, volume_A3=None, shift_A=0.07):
    """Strain the cell by about 2%, and move each atom by `shift_A` per axis."""
    random = np.random.default_rng(seed)
    drawn_A3, strain = random.uniform(*volumes_A3), random.normal(0, 0.02, (3, 3))
    cell = vectors @ (np.eye(3) + (strain + strain.T) / 2)
    cell *= ((volume_A3 or drawn_A3) / np.linalg.det(cell)) ** (1 / 3)
    positions = sites @ cell + random.normal(0, shift_A, sites.shape)
    return Structure.of(symbols, cell.round(6), positions.round(6))


def rattled_feo(seed, volume_A3=None):
    """B2 FeO."""
    return rattled(seed, ["Fe", "O"], np.eye(3), BCC, (12.6, 13.5), volume_A3)


def rattled_fe(seed, volume_A3=None):
    """Four atoms of fcc iron, at the density of the Earth's core."""
    return rattled(seed, ["Fe"] * 4, np.eye(3), FCC, (27, 31), volume_A3)


def rattled_nio(seed, volume_A3=None):
    """Rock-salt NiO."""
    return rattled(seed, ["Ni", "O"], FCC[1:], BCC, (17.2, 19), volume_A3, shift_A=0.05)
