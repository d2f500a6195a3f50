"""The surrogate's error between two volumes, from its misfits on frames of like composition.

One linear model cannot follow the equation of state of every composition. What it leaves is smooth in
composition and volume, so a Gaussian process interpolates it (kriging), from the misfits in energy and in
pressure of the nearest frames and from the frame's own in pressure. Only ratios of its constants matter. They
were set on the first 2,000 frames of the nine-element benchmark, which are not scored.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

from libsigio.units import Floats, Ints
from sigmelt.potentials.linear.design import groups_and_periods

from ..lattice.samples import Sample
from .observations import roughness
from .volumes import Volumes, shares_of

_NEIGHBOURS = 64
# The lengths over which the misfit changes: in ln V, in an atomic fraction, and in the mean group and period.
_VOLUME_LENGTH = 0.12
_SHARE_LENGTH = 0.57
_TRAIT_LENGTH = 0.4
# What a frame shares with no other, over the size of the smooth part: in its energy and in its slope in ln V.
# The first row is for a large random cell or a pure one, and the second for one that repeats within 16 sites.
_NOISES = np.array([[0.4, 1.2], [1.3, 7.0]])
_PERIODS = 16, 54
_ROUGHNESS_POWER = 1.4
# This much shear doubles the variance of that noise.
_DOUBLING_SHEAR = 0.02
# A frame this close in volume and pressure is the one that is corrected.
_SAME = 1e-7


@dataclass
class Misfits:
    """Per atom, of the fit's frames on one lattice, in the order of `Volumes`. NaN where a model is blind."""

    # (n_folds, n_frames, 2): of the energy less the work of the rattle, and of its slope in ln V
    residuals_eV: np.ndarray
    noises: np.ndarray  # (n_frames, 2), from `noises_of`


def noises_of(sample: Sample) -> Floats:
    """Return the relative noise of the frame's misfits in energy and in pressure, shape (2,)."""
    pattern = sample.pattern
    ordering = 0 if pattern.order == "pure" else np.interp(pattern.period, _PERIODS, [1, 0])
    size = roughness(sample.frame, sample.mapped) ** _ROUGHNESS_POWER * np.hypot(
        1, sample.mapped.shear / _DOUBLING_SHEAR
    )
    return np.asarray(size * (_NOISES[0] + ordering * (_NOISES[1] - _NOISES[0])))


@dataclass(frozen=True)
class Kriged:
    """The model's error per atom at one frame's composition, as a function of the volume."""

    gaps: Floats  # (n_frames,): the frame's ln V less that of each frame that was used
    weights: Floats  # (2, n_frames), of their energies and their pressures
    # The part of the frame's misfit of the slope in ln V that it shares with no other.
    unshared_eV: float

    def error_eV(self, log_volume_ratio: float) -> float:
        """Return the error that like frames share, at a volume that is smaller by this much in ln V."""
        steps = (self.gaps - log_volume_ratio) / _VOLUME_LENGTH
        return float(np.exp(-(steps**2) / 2) @ (self.weights[0] + self.weights[1] * steps / _VOLUME_LENGTH))


class Kriging:
    """The misfits of one lattice's frames, as a function of composition and volume."""

    def __init__(self, volumes: Volumes, misfits: Misfits, elements: Ints) -> None:
        self._volumes = volumes
        self._misfits = misfits
        self._elements = elements
        traits = groups_and_periods(elements) / _TRAIT_LENGTH
        self._metric = np.hstack([np.eye(len(elements)) / _SHARE_LENGTH, traits - traits.mean(0)])
        self._places = volumes.shares @ self._metric
        # A noisy frame tells less, and counts as farther.
        self._squares = np.square(self._places).sum(1) + np.log(misfits.noises[:, 1]) / 2

    def around(
        self, sample: Sample, fold: int, own_eV: float, log_volume_ratio: float, trust: float
    ) -> Kriged:
        """Return the model's error along the path from the frame to a volume that is smaller by this ratio.

        own_eV: the frame's own misfit of the slope in ln V, or NaN. The misfits in pressure count by `trust`.
        """
        shares = shares_of(sample.frame.numbers, self._elements)
        start = np.log(sample.mapped.volume_A3_per_atom) - shares @ self._volumes.trend
        place = shares @ self._metric
        near = self._nearest(place, start, log_volume_ratio, fold, own_eV)
        places = np.vstack([place, self._places[near]])
        offsets = np.append(start, self._volumes.offsets[near])
        values_eV = (np.vstack([[np.nan, own_eV], self._misfits.residuals_eV[fold, near]]) * [1, trust]).T
        variances = np.square(np.vstack([noises_of(sample), self._misfits.noises[near]])).T
        chemical = np.exp(-cdist(places, places, "sqeuclidean") / 2)
        covariance = _covariance(chemical, offsets[:, None] - offsets)
        covariance[np.diag_indices_from(covariance)] += variances.ravel()
        known = np.isfinite(values_eV.ravel())
        weights = np.zeros(values_eV.shape)
        factor = cho_factor(covariance[known].compress(known, axis=1).T, overwrite_a=True, check_finite=False)
        weights.ravel()[known] = cho_solve(factor, values_eV.ravel()[known], check_finite=False)
        return Kriged(start - offsets, weights * chemical[0], float(weights[1, 0] * variances[1, 0]))

    def _nearest(
        self, place: Floats, start: float, log_volume_ratio: float, fold: int, own_eV: float
    ) -> Ints:
        """Return the other frames that are nearest to the path, in their order."""
        offsets = self._volumes.offsets
        beside = np.abs(offsets - start + log_volume_ratio / 2) - abs(log_volume_ratio) / 2
        squares = self._squares - self._places @ (2 * place) + np.square(beside.clip(0) / _VOLUME_LENGTH) / 2
        # Rounded, so that the frames of one run tie alike on any processor, and the earliest win.
        squares = squares.round(6)
        twins = np.flatnonzero(np.abs(offsets - start) < _SAME)
        squares[twins[np.abs(self._misfits.residuals_eV[fold, twins, 1] - own_eV) < _SAME]] = np.inf
        last = min(_NEIGHBOURS, len(squares)) - 1
        near = np.flatnonzero((squares <= np.partition(squares, last)[last]) & np.isfinite(squares))
        return near[np.argsort(squares[near], kind="stable")[:_NEIGHBOURS]]


def _covariance(chemical: Floats, gaps: Floats) -> Floats:
    """Return that of values and then slopes in ln V, (2 n, 2 n), for the gaps (n, n) in ln V."""
    steps = gaps / _VOLUME_LENGTH**2
    values = chemical * np.exp(-gaps * steps / 2)
    mixed = values * steps
    return np.vstack(
        [np.hstack([values, mixed]), np.hstack([-mixed, values / _VOLUME_LENGTH**2 - mixed * steps])]
    )
