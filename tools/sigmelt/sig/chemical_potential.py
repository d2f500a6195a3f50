"""Correcting a donor's chemical potential for the difference in volume."""

import numpy as np

from libsigio.units import Floats

# The prior slope counts for as much as two structures that differ by this much in ln V.
_PRIOR_SPAN = 0.02
_NEAREST = 12


def mu_trend_eV(log_volumes: Floats, mu_eV: Floats, at: float, free_electron: bool) -> float:
    """Return the smoothed μ of a data set at the log volume `at`, by locally weighted linear regression.

    The slope is pulled to that of free electrons, -2μ/3, if μ is measured from the mean potential, else to 0.
    It is all that there is with a single donor.
    """
    gaps = log_volumes - at
    width = max(np.sort(abs(gaps))[:_NEAREST][-1], 0.03)
    weights = np.exp(-0.5 * (gaps / width) ** 2)
    centre, mean_eV = (np.average(values, weights=weights) for values in (gaps, mu_eV))
    stiffness, prior_eV = _PRIOR_SPAN**2 / 2, -2 / 3 * mean_eV * free_electron
    slope_eV = (weights @ ((gaps - centre) * (mu_eV - mean_eV)) + stiffness * prior_eV) / (
        weights @ (gaps - centre) ** 2 + stiffness
    )
    return float(mean_eV - slope_eV * centre)
