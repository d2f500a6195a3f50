"""Fitted coefficients as a LAMMPS table, continued safely to distances that no frame showed."""

from collections.abc import Sequence

import numpy as np
from ase.data import atomic_numbers

from libsigio.units import BOHR_A, HARTREE_EV, Floats
from sigmelt.potentials.eam_table import EamTable

from .form import N_DENSITY, N_EMBEDDING, N_PAIR, Form

_DISTANCES = 3000
_DENSITIES = 5000
# In units of the mean. LAMMPS continues F in a straight line beyond.
_HIGHEST_DENSITY = 10.0
# Within this depth below the closest fitted distance, f levels off and φ turns repulsive if it was not.
_TURN_A = 0.15
# The c_k and d_k of Ziegler, Biersack and Littmark's screening function, as in nequip's ZBL.
_SHARES, _DECAYS = np.array([[0.18175, 0.50986, 0.28022, 0.02817], [3.19980, 0.94229, 0.40290, 0.20162]])


def zbl_energy_eV(first: str, second: str, r_A: Floats) -> Floats:
    """Return the ZBL repulsion of two elements and its first two derivatives by r: (3, n), in eV and Å.

    E = Z₁ Z₂ e² / r × Σ_k c_k exp(−d_k r / a), with a = 0.8854 bohr / (Z₁^0.23 + Z₂^0.23).
    """
    charges = np.array([atomic_numbers[first], atomic_numbers[second]])
    rates = _DECAYS[:, None] * (charges**0.23).sum() / (0.8854 * BOHR_A)
    terms = HARTREE_EV * BOHR_A * charges.prod() * _SHARES[:, None] * np.exp(-rates * r_A) / r_A
    falling = rates + 1 / r_A
    return np.asarray(np.sum([terms, -terms * falling, terms * (falling**2 + 1 / r_A**2)], 1))


def tabulate(form: Form, coefficients: Floats, elements: Sequence[str]) -> EamTable:
    """Return the fitted functions on LAMMPS's grids, with ZBL's repulsion below the closest distance."""
    step_A = form.cutoff_A / (_DISTANCES - 1)
    # The table holds r φ, which is finite at contact.
    r_A = np.maximum(step_A * np.arange(_DISTANCES), 1e-9)
    density, pair_eV = np.empty((2, len(elements), len(elements), _DISTANCES))
    for (a, b), closest_A in np.ndenumerate(form.closest_A):
        depth_A = np.maximum(closest_A - r_A, 0)
        outside_A = np.maximum(r_A, closest_A)
        value, slope, _ = form.radial(a, b, coefficients[form.density_starts[a, b] :][:N_DENSITY], outside_A)
        density[b, a] = np.maximum(value - slope * _TURN_A * np.tanh(depth_A / _TURN_A), 0)
        fitted = form.radial(a, b, coefficients[form.pair_starts[a, b] :][:N_PAIR], outside_A)
        fitted[2] = np.maximum(fitted[2], np.maximum(fitted[1], 0) / _TURN_A)
        # The fit's own parabola, plus what ZBL has beyond its parabola. That part only ever repels.
        value, slope, curvature = fitted - zbl_energy_eV(elements[a], elements[b], outside_A)
        parabola_eV = value - slope * depth_A + curvature * depth_A**2 / 2
        pair_eV[a, b] = parabola_eV + zbl_energy_eV(elements[a], elements[b], r_A)[0]
    densities = np.linspace(0, max(_HIGHEST_DENSITY, 2 * float(form.density_ranges.max())), _DENSITIES)
    embedding_eV = [
        form.embedding_basis(element, densities)[0] @ coefficients[start : start + N_EMBEDDING]
        for element, start in enumerate(form.own_starts)
    ]
    return EamTable(
        tuple(elements),
        float(densities[1]),
        step_A,
        form.cutoff_A,
        np.array(embedding_eV),
        density,
        r_A * pair_eV,
    )
