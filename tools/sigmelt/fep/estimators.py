"""Estimators of free-energy perturbation. A gap is U_target − U_sampled of a whole cell."""

from typing import NamedTuple

import numpy as np
from scipy.special import lambertw, logsumexp

from libsigio.units import Floats, Ints
from sigmelt.numerics.series import group_means, pooled_variance


def exponential_eV(gaps_eV: Floats, kt_eV: float) -> Floats:
    """Return F_target − F_sampled of a cell, −kT ln⟨exp(−gap/kT)⟩, from gaps of shape (..., n_frames).

    This is exponential averaging: Zwanzig, J. Chem. Phys. 22, 1420 (1954), and pymbar's `exp`.
    """
    return np.asarray(-kt_eV * (logsumexp(-gaps_eV / kt_eV, axis=-1) - np.log(gaps_eV.shape[-1])))


def cumulant_eV(gaps_eV: Floats, kt_eV: float) -> Floats:
    """Return F_target − F_sampled to second order, ⟨gap⟩ − var(gap)/2kT, from gaps of shape (..., n_frames).

    It is exact for Gaussian gaps. pymbar's `exp_gauss` is the same, with a variance that divides by n.
    """
    return np.asarray(gaps_eV.mean(axis=-1) - gaps_eV.var(axis=-1, ddof=1) / (2 * kt_eV))


def effective_samples(gaps_eV: Floats, kt_eV: float) -> float:
    """Return the effective sample size (Σw)² / Σw² of the frames' weights w = exp(−gap/kT) in the target.

    gaps_eV: (n_frames,). The formula is that of Kish, Survey Sampling (1965), as in pymbar.
    """
    weights = np.exp((gaps_eV.min() - gaps_eV) / kt_eV)
    return float(weights.sum() ** 2 / (weights**2).sum())


def widest_spread_kt(n_independent: float) -> float:
    """Return the largest standard deviation of Gaussian gaps, in kT, that so many frames can average.

    That is where the bias measure Π = √W((n − 1)²/2π) − spread falls to 0.5, with Lambert's W: Wu and Kofke,
    J. Chem. Phys. 123, 054103 (2005). The effective sample size cannot see a tail that was never sampled.
    """
    return float(np.sqrt(lambertw((n_independent - 1) ** 2 / (2 * np.pi)).real) - 0.5)


class Difference(NamedTuple):
    """The liquid's shift of Gibbs energy less the solid's, per atom."""

    value_eV: float
    draws_eV: Floats  # (n_draws,), of the bootstrap
    # The standard error from all that the bootstrap cannot see.
    systematic_eV: float

    @property
    def error_eV(self) -> float:
        """The total standard error."""
        return float(np.hypot(self.draws_eV.std(), self.systematic_eV))


class Noise(NamedTuple):
    """The noise of the labels, from replicas: repeated labels of one structure."""

    means_eV: Floats  # (n_structures,)
    # Of one label; zero without repeats.
    variance_eV2: float
    freedoms: int
    # How much of that variance the means have.
    share_kept: float


def merged_replicas(gaps_eV: Floats, structures: Ints) -> Noise:
    """Return each structure's mean gap, and the variance of the labels about those means.

    gaps_eV and structures: (n_labels,). The second has each label's structure, counted from 0.
    """
    share_kept = float(np.mean(1 / np.bincount(structures)))
    return Noise(group_means(gaps_eV, structures), *pooled_variance(gaps_eV, structures), share_kept)
