"""The surrogate's error along a correction: the part that can be taken off, and the size of the rest.

A label's error is the surrogate's error at the frame less that at the end cell, which is the work of the
misfitted forces and stress on the way. The frame shows the misfit at its own end, and the other frames show
how large the rest is. So no true label is needed. The frame's own energy plays no part in what is taken off.

The shares below were set on frames of the nine-element benchmark that are not scored.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from libsigio.units import Floats, Ints

from ..lattice.samples import Sample
from .kriging import Kriged
from .observations import ENERGY, RATTLE, SHEAR, VOLUME, Rows

_CHECKED = SHEAR + 1
# An energy is an outlier if it is both this many standard deviations and this far, per atom, from the fit.
_OUTLIER_SIGMAS = 8
_OUTLIER_EV = 0.02
# No variance is estimated from fewer misfits, and none of them counts for more than five standard deviations.
_FEWEST = 8
_CLIP = 25
# `Calibration.unshared` for a set that has no two frames of one decoration.
_USUAL_SHARE = 0.25
# An energy with a variance beyond this many times the median is of a composition that the model has not seen.
# All frames of a decoration share that error, and it cancels in a label.
_MOST_OVER_MEDIAN = 9
# The weights for a fit with too few crystals to measure them on: the posterior, the frame's own misfit, and a
# third of a usual one. Each slope's factor is the variance that the fit allows it, over the energy's.
_USUAL_WEIGHTS = np.array([[1, factor, factor / 10] for factor in (1, 34, 10, 56)], float)
# A misfit in pressure persists over about this range of ln V.
_PRESSURE_RANGE = 0.17
# Without forces or stress, the errors at two ends are independent beyond this distance, in Å or in strain.
_INDEPENDENT = 0.1
# Frames that are closer than this share the noise of their DFT runs too.
_ALIKE = 0.005
# What the frame's own misfits take off is uncertain by this share of itself.
_SEEN_SHARE = 0.2
# The part of a misfit in pressure that is the frame's own has halved at this distance in ln V.
_OWN_RANGE = 0.1
_OWN_RANGE_UNREFINED = 0.14
# A model that is too soft along the rattle is too soft in volume. The work of that is this share of the
# rattle's misfit times the square of the step in ln V, over the rattle's mean square plus the next.
_STIFFNESS_SHARE_A2 = 0.09
_LEAST_RATTLE_A2 = 0.01
# The shares of the variance of the work in volume, rattle and shear that are left after that. Their sum
# levels off at so many variances of a held-out energy.
_UNSEEN_SHARES = np.array([0.3, 0.65, 0.65])
_MOST_UNSEEN = 1.3
# The same in a fit of sigmelt 0.6, and in one of 0.5, which has no kriging.
_UNSEEN_SHARES_UNREFINED = np.array([0.2, 0.7, 0.7])
_MOST_UNSEEN_UNREFINED = 3
_UNSEEN_SHARES_UNKRIGED = np.array([0.3, 0.6, 0.6])
# The share of a held-out energy's variance that kriging leaves.
_UNKRIGED_SHARE = 0.78
# A small misfit in energy may be two errors that cancel, so it takes no more than this off a variance.
_MOST_SHARE = 0.8
# Where all of a misfit in pressure is error, a model's training energies show this share.
_SHOWN_IN_TRAINING = 0.55
# A fit to relaxed frames alone has nothing but zero forces, which draw all its force constants toward zero.
# Its errors were then 9 to 10 times those of the formula, on relaxed cells of Cu-Au and of Nb-Mo-Ta-W, and at
# least this share of a relaxation's energy.
_SOFTENED_FACTOR = 8
_SOFTENED_SHARE = 0.05
# The energy by which frames have relaxed, over that which their forces show, is 0.1 where each has a twin on
# ideal sites, and 1 or more for relaxed frames alone. At this ratio a fit counts as half softened.
_HALF_SOFTENED = 0.4


@dataclass(frozen=True)
class Misfit:
    """How a model fares on a frame that it did not see. The first axis is energy, volume, rattle, shear."""

    residuals_eV: Floats  # (4,), per atom; NaN where the frame has no label
    predictors: Floats  # (4, 3): its posterior variance, and two measures of how rough the frame is


@dataclass(frozen=True)
class Path:
    """The straight way from a frame to an end cell, and the surrogate's misfits along it."""

    log_volume_ratio: float
    misfit: Misfit
    # The shares of the misfits in rattle and shear that are errors of the correction, shape (2,).
    levers: Floats
    draws_eV: Floats  # (n_draws,), from the posterior of the correction's error, per atom
    # The work in volume that like frames show too. None in a fit of sigmelt 0.5 or earlier.
    kriged_eV: float | None
    # The error that like frames show at the end cell. 0 in a fit that is not `Calibration.refined`.
    end_eV: float = 0

    def seen_eV(self, trust: float) -> Floats:
        """Return the work per atom that the surrogate misses in volume, rattle and shear: shape (3,)."""
        levers = np.array([trust * _pressure_lever(self.log_volume_ratio), *self.levers])
        works_eV = levers * self.misfit.residuals_eV[1:]
        if self.kriged_eV is not None:
            works_eV[0] = self.kriged_eV
        return np.where(np.isnan(works_eV), 0, works_eV)


def volume_work_eV(
    kriged: Kriged, log_volume_ratio: float, rattle_eV: float, rattle_A: float, refined: bool
) -> float:
    """Return the model's error at the frame's volume less that at the end of the path, per atom.

    rattle_eV: the frame's misfit along its own rattle, or NaN. rattle_A: the RMS size of that rattle.
    """
    work_eV = kriged.error_eV(0) - kriged.error_eV(log_volume_ratio)
    own_eV = kriged.unshared_eV * log_volume_ratio
    if not refined:
        return work_eV + own_eV * math.exp(-((log_volume_ratio / _OWN_RANGE_UNREFINED) ** 2))
    stiffness_eV = 0 if math.isnan(rattle_eV) else rattle_eV / (rattle_A**2 + _LEAST_RATTLE_A2)
    work_eV -= _STIFFNESS_SHARE_A2 * stiffness_eV * log_volume_ratio**2
    return work_eV + own_eV / (1 + (log_volume_ratio / _OWN_RANGE) ** 2)


def _pressure_lever[T: (float, Floats)](log_volume_ratio: T) -> T:
    return log_volume_ratio * np.exp(-((log_volume_ratio / _PRESSURE_RANGE) ** 2))  # type: ignore[no-any-return]


def pressure_trust(energies: Floats, pressures: Floats, log_volume_ratios: Floats) -> float:
    """Return how far misfits in pressure show up in the energies, from 0 to 1. A Pulay stress does not.

    The misfits of the energy and of its slope in ln V have the shape (n_frames,), and one weight per frame.
    """
    expected = _SHOWN_IN_TRAINING * pressures * _pressure_lever(log_volume_ratios)
    # It is 1 until the data say otherwise: a prior of width 1.
    prior = np.square(energies).mean() + 1e-30
    return float(np.clip((energies @ expected + prior) / (expected @ expected + prior), 0, 1))


def misfit_of(sample: Sample, rows: Rows, answers: Floats, mean_square: float | None) -> Misfit:
    """Return the frame's misfits. answers: (n_rows, 1 + n_draws), from `Member.answers`.

    mean_square: from `slope_misfit`. With None it is taken over the rows alone.
    """
    n_atoms = len(sample.frame.numbers)
    residuals = rows.targets - answers[:, 0]
    known = (rows.weights > 0)[[ENERGY, VOLUME, RATTLE, VOLUME]]
    usual = (rows.weights[ENERGY] * n_atoms) ** -2
    if mean_square is None:
        weighted = (residuals * rows.weights)[np.r_[VOLUME, SHEAR + 1 : len(residuals)]]
        mean_square = np.square(weighted).sum() / max(np.count_nonzero(weighted), 1)
    own = usual * mean_square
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
    # From 0 to 1: how far the frames are relaxed ones, which show no force constant.
    softening: float = 0
    # False in a fit of sigmelt 0.4 or earlier, which saw no label of the frames that it corrects.
    uses_own_slopes: bool = False
    # The most of an energy's variance, in (eV/atom)², to which `unshared` applies. None before sigmelt 0.6.
    most_variance: float | None = None
    # False before sigmelt 0.7. Such a fit keeps the shares and levers of its release, and so its numbers.
    refined: bool = False
    # False before sigmelt 0.8. The errors that such a fit states leave out those of `relaxed_errors`.
    counts_relaxation: bool = False


def calibrate(misfits: Sequence[Misfit], decorations: Ints, softening: float = 0) -> Calibration:
    """Return the variances that fit these misfits best. decorations: (n_frames,), a number for each."""
    residuals_eV = np.array([misfit.residuals_eV for misfit in misfits]).reshape(-1, _CHECKED).T
    predictors = np.array([misfit.predictors for misfit in misfits]).reshape(-1, _CHECKED, 3).swapaxes(0, 1)
    weights = np.array([_variance_weights(*pair) for pair in zip(residuals_eV, predictors, strict=True)])
    if len(misfits) < _FEWEST:
        weights = _USUAL_WEIGHTS
    order = np.argsort(decorations, kind="stable")
    a, b = np.array([order[:-1], order[1:]])[:, np.diff(decorations[order]) == 0]
    variances = predictors[ENERGY] @ weights[ENERGY]
    shares = (residuals_eV[ENERGY, a] - residuals_eV[ENERGY, b]) ** 2 / (variances[a] + variances[b])
    unshared = float(np.minimum(shares, _CLIP).mean()) if len(a) >= _FEWEST else _USUAL_SHARE
    most = _MOST_OVER_MEDIAN * float(np.median(variances)) if len(misfits) >= _FEWEST else np.nan
    return Calibration(weights, unshared, softening, True, most if np.isfinite(most) else None, True, True)


def softening_of(relaxation_eV: float, shown_eV: float) -> float:
    """Return `Calibration.softening`, from two sums over the frames.

    They are of how far each lies below its ideal cell, and of the energy that its forces and shear show.
    """
    return float(relaxation_eV**4 / (relaxation_eV**4 + (_HALF_SOFTENED * shown_eV) ** 4 + 1e-30))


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


def label_error_eV(path: Path, calibration: Calibration, relaxation_eV: float) -> float:
    """Return one standard deviation, per atom, of a correction along the path.

    relaxation_eV: the part of the correction that is the energy of a relaxation, per atom.
    """
    misfit = path.misfit
    seen_eV = path.seen_eV(1)
    parts = misfit.predictors * calibration.weights
    energy, *slopes = parts.sum(1)
    # A misfit that grows in proportion to the rattle or the shear does half its slope in work.
    works = np.array([path.log_volume_ratio, 1 / 2, 1 / 2]) ** 2 * slopes
    if path.kriged_eV is None:
        unseen = np.nansum(works * (_UNSEEN_SHARES_UNKRIGED if calibration.uses_own_slopes else 1))
        unseen *= energy / (unseen + energy)
    else:
        unseen = np.nansum(works * (_UNSEEN_SHARES if calibration.refined else _UNSEEN_SHARES_UNREFINED))
        unseen /= 1 + unseen / energy / (_MOST_UNSEEN if calibration.refined else _MOST_UNSEEN_UNREFINED)
    squares = misfit.predictors[RATTLE:, 2] / misfit.predictors[ENERGY, 2]
    squares = np.array([path.log_volume_ratio**2, *squares])
    blind = 2 * energy * min(1, squares[np.isnan(misfit.residuals_eV[1:] + slopes)].sum() / _INDEPENDENT**2)
    if calibration.uses_own_slopes:
        variance = _SEEN_SHARE**2 * np.square(seen_eV).sum() + unseen
        least = calibration.unshared * min(energy, calibration.most_variance or np.inf)
        least *= min(1, squares.sum() / _ALIKE**2)
    else:
        variance = _seen_in_old_fit_eV(path) ** 2 + unseen / 2
        least = calibration.unshared * energy
    variance = max(variance + blind, least) + np.square(path.draws_eV).mean()
    if path.kriged_eV is not None and not is_outlier(misfit, calibration):
        # The misfit of the frame's energy is this error plus the end cell's. It is never taken off the label,
        # but the share of it that is likely this error's counts as error.
        # Along a way without slopes the two ends err independently, and one says nothing of the other.
        share = min(
            (variance - blind) / energy / (_UNKRIGED_SHARE if calibration.refined else 1), _MOST_SHARE
        )
        likely_eV = share * (misfit.residuals_eV[ENERGY] - seen_eV.sum() - path.end_eV)
        if np.isfinite(likely_eV):
            variance += likely_eV**2 - share * (variance - blind)
    error_eV = np.sqrt(variance)
    error_eV *= 1 + (_SOFTENED_FACTOR - 1) * calibration.softening
    return float(np.hypot(error_eV, _SOFTENED_SHARE * calibration.softening * relaxation_eV))


def _seen_in_old_fit_eV(path: Path) -> float:
    """A saved fit gives the numbers that it always gave: this work counts as error, and is not taken off."""
    in_volume = 0.45 * path.log_volume_ratio / np.hypot(1, path.log_volume_ratio / 0.12)
    return float(np.nansum(np.array([in_volume, 1 / 3, 1 / 3]) * path.misfit.residuals_eV[1:]))
