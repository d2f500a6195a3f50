"""How the chemical potential changes between structures of one state, learned from an archive."""

import numpy as np

from libsigio.units import Floats

_MAX_POINTS = 256
# A prior counts for as much as data that span 2% in volume, or 0.045 in fingerprint.
_VOLUME_RIDGE, _FINGERPRINT_RIDGE = 2e-4, 1e-3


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
    weights = np.exp(-0.5 * (gaps / (3 * max(np.sort(abs(gaps))[:12][-1], 0.03))) ** 2)
    design, wanted = (np.column_stack([np.ones(len(x)), x[:, 0] ** 2, x]) for x in (offsets, at))
    ridge = np.array([0, _VOLUME_RIDGE, _VOLUME_RIDGE, *[_FINGERPRINT_RIDGE] * (offsets.shape[1] - 1)])
    prior_eV = np.zeros(len(ridge))
    prior_eV[1:3] = np.array([2 / 9, -2 / 3]) * free_electron * np.average(mu_eV, weights=weights)
    weighted = design.T * weights
    fitted = np.linalg.solve(weighted @ design + np.diag(ridge), weighted @ mu_eV + ridge * prior_eV)
    return np.asarray(wanted @ fitted)
