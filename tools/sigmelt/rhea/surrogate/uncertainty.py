"""The error of a label, calibrated on the misfits of held-out frames.

A label's error is the surrogate's error at the frame less that at the ideal cell, which is the work of the
misfitted forces and stress on the way. The frame shows the misfit at its own end, and other held-out frames
show how large the rest is. So no true label is needed, and the frame's own energy plays no part.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from libsigio.units import Floats, Ints

from ..lattice.samples import Sample
from .observations import ENERGY, RATTLE, SHEAR, VOLUME, Rows

_CHECKED = SHEAR + 1
_OUTLIER_SIGMAS = 8
_OUTLIER_EV = 0.02
_FEWEST = 8
_CLIP = 25
_USUAL_SHARE = 0.25


@dataclass(frozen=True)
class Misfit:
    """How a model fares on a frame that it did not see. The first axis is energy, volume, rattle, shear."""

    residuals_eV: Floats  # (4,), per atom; NaN where the frame has no label
    predictors: Floats  # (4, 3): its posterior variance, and two measures of how rough the frame is


def misfit_of(sample: Sample, rows: Rows, answers: Floats) -> Misfit:
    """answers: (n_rows, 1 + n_draws), from `Member.answers`."""
    n_atoms = len(sample.frame.numbers)
    residuals = rows.targets - answers[:, 0]
    known = (rows.weights > 0)[[ENERGY, VOLUME, RATTLE, VOLUME]]
    usual = (rows.weights[ENERGY] * n_atoms) ** -2
    weighted = (residuals * rows.weights)[np.r_[VOLUME, SHEAR + 1 : len(residuals)]]
    own = usual * np.square(weighted).sum() / max(np.count_nonzero(weighted), 1)
    lengths = np.array([1, 1, sample.mapped.rms_displacement_A, np.linalg.norm(sample.mapped.stretches)])
    posterior = np.square(answers[:_CHECKED, 1:] / n_atoms).mean(1)
    predictors = np.column_stack([posterior, own * lengths**2, usual * lengths**2])
    return Misfit(np.where(known, residuals[:_CHECKED] / n_atoms, np.nan), predictors)


@dataclass
class Calibration:
    # (4, 3): they turn a misfit's predictors into variances. NaN for a row with too few labels.
    weights: np.ndarray
    # The share of the energy's variance by which frames of one decoration differ. No label does better.
    unshared: float


def calibrate(misfits: Sequence[Misfit], decorations: Ints) -> Calibration:
    residuals_eV = np.array([misfit.residuals_eV for misfit in misfits]).reshape(-1, _CHECKED).T
    predictors = np.array([misfit.predictors for misfit in misfits]).reshape(-1, _CHECKED, 3).swapaxes(0, 1)
    weights = np.array([_variance_weights(*pair) for pair in zip(residuals_eV, predictors, strict=True)])
    order = np.argsort(decorations, kind="stable")
    a, b = np.array([order[:-1], order[1:]])[:, np.diff(decorations[order]) == 0]
    variances = predictors[ENERGY] @ weights[ENERGY]
    shares = (residuals_eV[ENERGY, a] - residuals_eV[ENERGY, b]) ** 2 / (variances[a] + variances[b])
    return Calibration(
        weights, float(np.minimum(shares, _CLIP).mean()) if len(a) >= _FEWEST else _USUAL_SHARE
    )


def _variance_weights(residuals: Floats, predictors: Floats) -> Floats:
    """Maximise the likelihood by multiplicative steps, which keep the weights positive."""
    used = np.isfinite(residuals) & (predictors[:, 2] > 1e-12)
    if used.sum() < _FEWEST:
        return np.full(3, np.nan)
    squares = residuals[used] ** 2 + 1e-14
    predictors = predictors[used] + 1e-30
    weights = np.median(squares[:, None] / predictors, axis=0)
    for _ in range(200):
        variances = predictors @ weights
        # A frame with a wrong DFT energy must not widen every other frame's bar.
        ratios = np.minimum(squares / variances, _CLIP)
        weights = weights * np.sqrt((ratios / variances) @ predictors / (1 / variances @ predictors))
    return np.asarray(weights)


def is_outlier(misfit: Misfit, calibration: Calibration) -> bool:
    """Whether the frame's energy is so far from the model's that its DFT run is the likelier culprit."""
    usual_eV = np.sqrt(misfit.predictors[ENERGY] @ calibration.weights[ENERGY])
    return bool(abs(misfit.residuals_eV[ENERGY]) > max(_OUTLIER_SIGMAS * usual_eV, _OUTLIER_EV))


def label_error_eV(
    misfit: Misfit, calibration: Calibration, log_volume_ratio: float, draws_eV: Floats
) -> float:
    """Return one standard deviation per atom. `draws_eV` are posterior draws of the correction's error."""
    energy, *slopes = (misfit.predictors * calibration.weights).sum(1)
    # The share of each slope's misfit that becomes an error. A long change of volume averages it out.
    levers = np.array([0.45 * log_volume_ratio / np.hypot(1, log_volume_ratio / 0.12), 1 / 3, 1 / 3])
    seen = np.nansum(levers * misfit.residuals_eV[1:]) ** 2
    unseen = np.nansum(np.array([log_volume_ratio, 1 / 2, 1 / 2]) ** 2 * slopes)
    # Without forces or stress nothing is seen, and the two ends are independent beyond about 0.1 Å or 10%.
    lengths = np.array([log_volume_ratio**2, *(misfit.predictors[RATTLE:, 2] / misfit.predictors[ENERGY, 2])])
    blind = min(1, lengths[np.isnan(misfit.residuals_eV[1:] + slopes)].sum() / 0.1**2)
    variance = seen + unseen * energy / (unseen + energy) / 2 + 2 * energy * blind
    return float(np.sqrt(max(variance, calibration.unshared * energy) + np.square(draws_eV).mean()))
