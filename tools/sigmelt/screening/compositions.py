"""The energy of each element's atom, from frames of which some may be far off."""

from collections.abc import Sequence

import numpy as np

from libsigio.units import Floats, Ints

# The median absolute value of a standard normal variable.
NORMAL_MEDIAN = 0.6745
_STEPS = 40
# Within this many robust standard deviations, or within this energy, a frame counts in full.
_NEAR = 6
_NEAR_EV = 0.02


def element_energies_eV(shares: Floats, energies_eV_per_atom: Floats) -> Floats:
    """Return the least-squares energy of an atom of each element, (n_elements,), without the outliers.

    `shares` are as from `shares_of`. Elements that they cannot tell apart get the same energy.
    """
    middle_eV = np.median(energies_eV_per_atom)
    targets_eV = energies_eV_per_atom - middle_eV

    def solved(weights: Floats) -> Floats:
        return np.asarray(np.linalg.lstsq(shares * weights[:, None], targets_eV * weights, 1e-6)[0])

    # Reweighting converges on the least absolute deviations, which no size of outlier can drag.
    misfits_eV = np.abs(targets_eV)
    for _ in range(_STEPS):
        weights = np.maximum(misfits_eV, _NEAR_EV / 10) ** -0.5
        misfits_eV = np.abs(targets_eV - shares @ solved(weights))
    near = misfits_eV <= max(_NEAR * np.median(misfits_eV) / NORMAL_MEDIAN, _NEAR_EV)
    return np.asarray(middle_eV + solved(near.astype(float)))


def shares_of(numbers: Sequence[Ints]) -> Floats:
    """Return each frame's share of each element, shape (n_frames, n_elements), in order of atomic number."""
    elements = np.unique(np.concatenate(numbers))
    return np.array([(own[:, None] == elements).mean(0) for own in numbers])
