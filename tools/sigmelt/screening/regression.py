"""A robust Bayesian linear fit, which predicts each label from all the others, with an uncertainty.

A leave-one-out residual is r / (1 − h), where r is the fit's residual and h the row's leverage. The fit is
iteratively reweighted: a label far from its prediction gets a larger variance in the next step, so that it
soon stops pulling the fit, and cannot mask another outlier.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dtrtri

from libsigio.units import Floats
from sigmelt.numerics.ridge import solve_ridge

from .compositions import NORMAL_MEDIAN, element_energies_eV
from .observations import ENERGY, FORCES, OWN_FORCES, VOLUME, Observations


class Kind(NamedTuple):
    """Rows that share a noise. It is that of a cell of 16 atoms with forces of 1 eV/Å, in the rows' unit."""

    rows: slice
    # So small a model follows no real material more closely, however well it fits a narrow set.
    least_noise: float
    # Before any fit. It is so wide for energies that the forces shape the first one.
    first_noise: float


ENERGY_ROWS = Kind(slice(ENERGY, VOLUME), 0.012, 0.2)
STRESS_ROWS = Kind(slice(VOLUME, OWN_FORCES), 0.05, 1.0)
OWN_FORCE_ROWS = Kind(slice(OWN_FORCES, FORCES), 0.03, 0.2)
FORCE_ROWS = Kind(slice(FORCES, None), 0.06, 0.3)
_KINDS = ENERGY_ROWS, STRESS_ROWS, OWN_FORCE_ROWS, FORCE_ROWS

_STEPS = 5
# Misfits over this many times the median do not count towards the noise.
_TRIM = 5
# A frame's noise grows with its forces, up to this many times those predicted.
_MOST_OVER_PREDICTED = 4
# Relative to the other labels' noise. That of magnetic iron, the noisiest set tried, is under 3.
_MOST_STRESS_NOISE = 40
# At this anomaly of density, which a third more volume gives, a frame's noise has doubled.
_DOUBLING_ANOMALY = 0.5
# At this many errors from its prediction, a label's variance has grown by its squared misfit.
_REDESCENT = 5
# The standard deviations of the Gaussian priors, of a coefficient and of an element's energy.
_COEFFICIENT_SPREAD_EV = 0.3
_ELEMENT_SPREAD_EV = 30.0
# The model's own faults repeat from frame to frame, so more frames than this make it no surer.
_EFFECTIVE_FRAMES = 300


@dataclass(frozen=True)
class Fit:
    """Each label's prediction and its uncertainty, in the label's unit."""

    # Of the labels' shape, (n_frames, n_rows). A label plays no part in its own prediction.
    predictions: Floats
    errors: Floats  # of a label from its prediction: the noise, and the fit's uncertainty
    noises: Floats
    # (n_frames, FORCES, n_coefficients), for rows that were not fitted. The length of one, or of a sum of
    # them, is the fit's uncertainty.
    whitened: Floats


def fit_robustly(seen: Observations, without: tuple[Kind, ...] = ()) -> Fit:
    """Return the leave-one-out prediction of every label.

    Labels of the kinds `without` are predicted but not fitted. Their noise is inferred from that of the
    others.
    """
    used = np.isfinite(seen.labels)
    for kind in without:
        used[:, kind.rows] = False
    offsets_eV = np.zeros(used.shape)
    if (has := used[:, ENERGY]).any():
        offsets_eV[:, ENERGY] = seen.shares @ element_energies_eV(seen.shares[has], seen.labels[has, ENERGY])
    targets = np.where(used, seen.labels - offsets_eV, 0)
    constants = np.zeros((*used.shape, seen.shares.shape[1]))
    constants[:, ENERGY] = _ELEMENT_SPREAD_EV * seen.shares
    design = np.concatenate([_COEFFICIENT_SPREAD_EV * seen.features, constants], 2)
    relative = _relative_noises(seen, seen.labels[:, OWN_FORCES])
    noises = np.hstack([kind.first_noise * relative[:, kind.rows] for kind in _KINDS])
    variances = noises**2
    variances[:, :OWN_FORCES] += targets[:, :OWN_FORCES] ** 2 + targets[:, :OWN_FORCES] ** 4
    rows = design[used]
    residuals = np.zeros(used.shape)
    uncertainties = np.zeros(used.shape)
    for _ in range(_STEPS):
        weights = 1 / variances[used] / max(1, len(used) / _EFFECTIVE_FRAMES)
        factor, best, residuals[used], uncertainties[used] = _left_out(rows, targets[used], weights)
        # Forces that are far too large must not excuse themselves.
        likely_eV_per_A = _MOST_OVER_PREDICTED * np.abs(targets - residuals)[:, OWN_FORCES] + 1
        most_eV_per_A = np.where(used[:, OWN_FORCES], likely_eV_per_A, np.inf)
        relative = _relative_noises(seen, np.minimum(seen.labels[:, OWN_FORCES], most_eV_per_A))
        noises = relative * _scales(np.where(used, np.abs(residuals) / relative, np.nan))
        inflation = 1 + np.square(residuals**2 / (_REDESCENT * np.hypot(noises, uncertainties) * noises))
        # A frame's forces stand or fall together.
        inflation[:, FORCES:] = np.maximum(inflation[:, FORCES:], inflation[:, [OWN_FORCES]])
        variances = noises**2 * inflation
    whitened = np.zeros(design[:, :FORCES].shape)
    unused = ~used[:, :FORCES]
    whitened[unused] = solve_triangular(factor, design[:, :FORCES][unused].T, lower=True).T
    uncertainties[:, :FORCES][unused] = np.linalg.norm(whitened[unused], axis=1)
    predictions = np.where(used, targets - residuals, design @ best) + offsets_eV
    return Fit(predictions, np.hypot(noises, uncertainties), noises, whitened)


def _relative_noises(seen: Observations, forces_eV_per_A: Floats) -> Floats:
    """Return each row's noise over its kind's: it grows with the forces, and averages out in a large cell."""
    known = np.isfinite(forces_eV_per_A)
    forces_eV_per_A = np.where(
        known, forces_eV_per_A, np.median(forces_eV_per_A[known]) if known.any() else 1
    )
    relative = np.ones(seen.labels.shape) * np.sqrt((1 + forces_eV_per_A[:, None] ** 2) / 2)
    relative *= 1 + np.square(seen.density_anomalies[:, None] / _DOUBLING_ANOMALY)
    relative[:, :FORCES] *= (seen.n_atoms[:, None] / 16) ** -0.25
    return np.asarray(relative)


def _scales(misfits: Floats) -> Floats:
    """Return each row's noise, shape (n_rows,), from misfits that are NaN where a label was not used."""
    found: dict[int, float] = {}
    for number, kind in enumerate(_KINDS):
        if len(known := misfits[:, kind.rows][np.isfinite(misfits[:, kind.rows])]):
            known = known[known <= _TRIM * np.median(known)]
            found[number] = max(1, float(np.median(known)) / NORMAL_MEDIAN / kind.least_noise)
    scales = np.empty(misfits.shape[1])
    for number, kind in enumerate(_KINDS):
        scales[kind.rows] = kind.least_noise * found.get(number, max(found.values(), default=1))
    # Stresses in a wrong unit must not pass for noisy ones.
    others = [scale for number, scale in found.items() if _KINDS[number] is not STRESS_ROWS]
    most = _MOST_STRESS_NOISE * STRESS_ROWS.least_noise * max(others, default=1)
    scales[STRESS_ROWS.rows] = scales[STRESS_ROWS.rows].clip(max=most)
    return scales


def _left_out(rows: Floats, targets: Floats, weights: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the precision's Cholesky factor, the fit, and each row's residual and uncertainty without it."""
    scaled = rows * np.sqrt(weights)[:, None]
    best, factor = solve_ridge(scaled.T @ scaled + np.eye(rows.shape[1]), (weights * targets) @ rows)
    # For so many rows, multiplying by the inverse takes half the time of a solve.
    whitened = dtrmm(1, dtrtri(factor, lower=True)[0], scaled.T, lower=True, overwrite_b=True)
    leverages = np.einsum("ij,ij->j", whitened, whitened)
    unexplained = np.maximum(1 - leverages, 1e-9)
    return factor, best, (targets - rows @ best) / unexplained, np.sqrt(leverages / weights / unexplained)
