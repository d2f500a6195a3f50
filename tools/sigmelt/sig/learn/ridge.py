"""Ridge regression whose penalties, one per group of features, maximise the evidence (MacKay 1992)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from libsigio.units import Floats, Ints

_STEPS = 16
# Further principal components of the targets are noise, and are left at zero.
_COMPONENTS = 6
# Keeps a group's variance from collapsing on few labels: it counts as so many features of a modest size.
_PRIOR_COUNT, _PRIOR_SHARE = 2, 0.03


@dataclass(frozen=True)
class Rows:
    """Observations that share one level of noise. `freedom` is how many of them are independent."""

    design: Floats  # (n_rows, n_features)
    targets: Floats  # (n_rows, n_outputs)
    freedom: float


@dataclass(frozen=True)
class Ridge:
    weights: Floats  # (n_features, n_outputs)
    covariance: Floats  # of the weights, summed over the outputs
    noise: float  # the variance that the features do not explain, summed likewise

    def variance(self, design: Floats) -> Floats:
        return np.asarray(((design @ self.covariance) * design).sum(axis=-1) + self.noise)


def fit_ridge(strata: Sequence[Rows], groups: Ints, robust: bool = False) -> Ridge:
    """Fit each principal component of the targets with its own penalties.

    `robust` gives the first stratum Student-t noise, so that a run on another branch does not bend the fit.
    """
    first, *others = (rows for rows in strata if rows.freedom > 0)
    fit, trusted = _fit([first, *others], groups), first
    for _ in range(3 * robust):
        # Residuals as if each row were left out, or an outlier would excuse itself.
        leverage = np.minimum(fit.variance(trusted.design) / fit.noise - 1, 0.9)
        squares = ((first.targets - first.design @ fit.weights) ** 2).sum(axis=1) / (1 - leverage) ** 2
        trust = np.sqrt(3 / (2 + squares / (2.2 * np.median(squares) + 1e-30)))[:, None]
        trusted = Rows(trust * first.design, trust * first.targets, first.freedom)
        fit = _fit([trusted, *others], groups)
    return fit


def _fit(strata: Sequence[Rows], groups: Ints) -> Ridge:
    grams = np.array([rows.design.T @ rows.design for rows in strata])
    spread, axes = np.linalg.eigh(sum(rows.targets.T @ rows.targets for rows in strata))
    freedoms = np.array([rows.freedom for rows in strata])
    weights, covariance = np.zeros((len(groups), len(axes))), np.zeros(grams.shape[1:])
    noise = max(float(spread[:-_COMPONENTS].sum() / freedoms.sum()), 0)
    for axis in axes.T[-_COMPONENTS:]:
        values = [rows.targets @ axis for rows in strata]
        moments = np.array([rows.design.T @ y for rows, y in zip(strata, values, strict=True)])
        found = _maximise_evidence(grams, moments, np.array([y @ y for y in values]), freedoms, groups)
        weights += np.outer(found[0], axis)
        covariance += found[1]
        noise += found[2]
    return Ridge(weights, covariance, noise)


def _maximise_evidence(
    grams: Floats, moments: Floats, squares: Floats, freedoms: Floats, groups: Ints
) -> tuple[Floats, Floats, float]:
    """Return the weights, their covariance and the first stratum's noise. The arrays are by stratum."""
    total = squares.sum() / freedoms.sum() + 1e-20
    variances, noises = total / np.maximum(np.bincount(groups), 1), np.full(len(grams), 0.3 * total)
    prior = _PRIOR_SHARE * variances
    for _ in range(_STEPS):
        covariance = np.linalg.inv(np.tensordot(1 / noises, grams, 1) + np.diag(1 / variances[groups]))
        weights = covariance @ (moments.T @ (1 / noises))
        determined = np.bincount(groups, 1 - covariance.diagonal() / variances[groups])
        variances = (np.bincount(groups, weights**2) + _PRIOR_COUNT * prior) / (determined + _PRIOR_COUNT)
        rest = squares - 2 * moments @ weights + grams @ weights @ weights
        used = np.tensordot(grams, covariance, 2) / noises
        noises = np.maximum(rest / np.maximum(freedoms - used, 1), 1e-6 * total)
    return weights, covariance, float(noises[0])
