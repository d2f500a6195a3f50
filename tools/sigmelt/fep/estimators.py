"""Free-energy perturbation from one ensemble. A gap is U_target − U_sampled of a whole cell."""

from typing import NamedTuple

import numpy as np
from scipy.special import lambertw, logsumexp

from libsigio.units import Floats, Ints
from sigmelt.numerics.series import inefficiency, lagged_products

RESAMPLES = 2000
_ROUNDING_EV = 1e-6


def exponential_eV(gaps_eV: Floats, kt_eV: float) -> Floats:
    """Return F_target − F_sampled (Zwanzig 1954), along the last axis."""
    return np.asarray(-kt_eV * (logsumexp(-gaps_eV / kt_eV, axis=-1) - np.log(gaps_eV.shape[-1])))


def cumulant_eV(gaps_eV: Floats, kt_eV: float) -> Floats:
    """The same to second order, which is exact for Gaussian gaps."""
    return np.asarray(gaps_eV.mean(axis=-1) - gaps_eV.var(axis=-1, ddof=1) / (2 * kt_eV))


def weights_of(gaps_eV: Floats, kt_eV: float) -> Floats:
    """Return the frames' weights in the target's ensemble, which sum to 1 along the last axis."""
    weights = np.exp((gaps_eV.min(axis=-1, keepdims=True) - gaps_eV) / kt_eV)
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def effective_samples(gaps_eV: Floats, kt_eV: float) -> float:
    """Kish's measure."""
    return float(1 / (weights_of(gaps_eV, kt_eV) ** 2).sum())


def widest_spread_kt(n_independent: float) -> float:
    """Return the largest spread of Gaussian gaps at which so many frames reach the tail that matters.

    This is the bias measure of Wu and Kofke (2005) at 0.5. Kish's measure cannot see an unsampled tail.
    """
    return float(np.sqrt(lambertw((n_independent - 1) ** 2 / (2 * np.pi)).real) - 0.5)


def frames_per_sample(gaps_eV: Floats) -> float:
    """Return the inefficiency, if successive frames are alike beyond chance. Else it is only noise."""
    if np.ptp(gaps_eV) < _ROUNDING_EV:
        return 1.0
    products = lagged_products(gaps_eV[None] - gaps_eV.mean())
    return inefficiency(gaps_eV) if products[1] > 2 * products[0] / len(gaps_eV) ** 0.5 else 1.0


def resampled(gaps_eV: Floats, rng: np.random.Generator) -> Ints:
    """Return bootstrap draws, shape (RESAMPLES, n_frames). Correlated frames are drawn in runs."""
    n = len(gaps_eV)
    length = int(np.clip(round(3 * (frames_per_sample(gaps_eV) - 1)), 1, max(1, n // 5)))
    starts = rng.integers(n, size=(RESAMPLES, -(-n // length), 1))
    return ((starts + np.arange(length)) % n).reshape(RESAMPLES, -1)[:, :n]


class Difference(NamedTuple):
    """The liquid's shift of Gibbs energy less the solid's, per atom."""

    value_eV: float
    draws_eV: Floats
    # What the bootstrap cannot see.
    doubt_eV: float

    @property
    def error_eV(self) -> float:
        return float(np.hypot(self.draws_eV.std(), self.doubt_eV))


class Noise(NamedTuple):
    """What repeated labels of one structure say."""

    means_eV: Floats  # (n_structures,)
    # Of one label; zero without repeats.
    variance_eV2: float
    freedoms: int
    # How much of that variance the means have.
    share_kept: float


def merged_replicas(gaps_eV: Floats, structures: Ints) -> Noise:
    """structures: (n_labels,), each label's structure, counted from 0."""
    counts = np.bincount(structures)
    means_eV = np.bincount(structures, gaps_eV) / counts
    freedoms = len(gaps_eV) - len(counts)
    variance_eV2 = float(((gaps_eV - means_eV[structures]) ** 2).sum() / max(freedoms, 1))
    return Noise(means_eV, variance_eV2, freedoms, float(np.mean(1 / counts)))
