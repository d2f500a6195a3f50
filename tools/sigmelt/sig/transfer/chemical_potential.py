"""How the chemical potential changes between structures of one state, learned from an archive."""

import numpy as np

from libsigio.units import Floats

# The fit is local, so it needs only so many of the nearest records.
_MAX_POINTS = 256
# A prior counts for as much as data that span 2% in volume, or 0.045 in fingerprint.
_VOLUME_RIDGE = 2e-4
_FINGERPRINT_RIDGE = 1e-3
# Weights fall off in ln V over three times the span of the nearest dozen points, or of 3% if more.
_NEAREST = 12
_LEAST_SPAN = 0.03
_SPANS = 3


def mu_model_eV(offsets: Floats, mu_eV: Floats, at: Floats, free_electron: bool) -> Floats:
    """Fit μ around a target by locally weighted ridge regression, and return it at the rows of `at`.

    A row of `offsets` or `at` is a structure minus the target: ln V, then the mean fingerprint.
    With few points the prior remains: μ ∝ V^(-2/3) if `free_electron`, and else a constant.
    """
    if len(offsets) > _MAX_POINTS:
        nearest = np.argpartition(np.einsum("kl,kl->k", offsets, offsets), _MAX_POINTS)[:_MAX_POINTS]
        offsets = offsets[nearest]
        mu_eV = mu_eV[nearest]
    gaps = offsets[:, 0].astype(float)
    width = _SPANS * max(np.sort(abs(gaps))[:_NEAREST][-1], _LEAST_SPAN)
    weights = np.exp(-0.5 * (gaps / width) ** 2)
    design, wanted = (np.column_stack([np.ones(len(x)), x[:, 0] ** 2, x]) for x in (offsets, at))
    ridge = np.array([0, _VOLUME_RIDGE, _VOLUME_RIDGE, *[_FINGERPRINT_RIDGE] * (offsets.shape[1] - 1)])
    prior_eV = np.zeros(len(ridge))
    # The terms of V^(-2/3) in (ln V)² and ln V.
    prior_eV[1:3] = np.array([2 / 9, -2 / 3]) * free_electron * np.average(mu_eV, weights=weights)
    weighted = design.T * weights
    fitted = np.linalg.solve(weighted @ design + np.diag(ridge), weighted @ mu_eV + ridge * prior_eV)
    return np.asarray(wanted @ fitted)
