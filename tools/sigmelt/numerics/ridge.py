"""Ridge regression: the solve of its normal equations, and a fit that chooses its own penalties.

scipy is imported where it is used, so that a command that only applies a fit starts without it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from libsigio.units import Floats, Ints

# The share by which the normal equations' diagonal is raised, far above the rounding error. Else rounding
# would decide between coefficients that the data cannot tell apart, as the elements' energies in a compound.
_JITTER = 1e-11
# Of the fixed-point iteration for the penalties.
_STEPS = 12
# Further principal components of the targets are noise, and are left at zero.
_COMPONENTS = 6
# Keeps a group's variance from collapsing on few labels: it counts as so many features of a modest size.
_PRIOR_COUNT = 2
_PRIOR_SHARE = 0.03
_ROBUST_STEPS = 3
# Caps the leave-one-out factor 1 / (1 - leverage) at 10.
_MOST_LEVERAGE = 0.9
# The mean of a normal variable's square, over its median.
_MEAN_OVER_MEDIAN_SQUARE = 2.2


@dataclass(frozen=True)
class Rows:
    """Observations that share one level of noise. `freedom` is how many of them are independent."""

    design: Floats  # (n_rows, n_features)
    targets: Floats  # (n_rows, n_outputs)
    freedom: float


@dataclass(frozen=True)
class Ridge:
    """The Gaussian posterior of a linear model's weights."""

    weights: Floats  # (n_features, n_outputs)
    covariance: Floats  # of the weights, summed over the outputs
    noise: float  # the variance that the features do not explain, summed likewise

    def variance(self, design: Floats) -> Floats:
        """Return each row's predictive variance, summed over the outputs: shape (n_rows,)."""
        return np.asarray(abs(((design @ self.covariance) * design).sum(axis=-1)) + self.noise)


def cholesky_factor(normal: Floats) -> Floats:
    """Return the lower triangular L with L Lᵀ = `normal`, the matrix XᵀX plus the penalties.

    Only the upper triangle of `normal` is read, and it is overwritten: a large one is not copied.
    """
    from scipy.linalg import cholesky

    normal[np.diag_indices_from(normal)] *= 1 + _JITTER
    # The transpose is in Fortran's order, which LAPACK factors in place.
    return np.asarray(cholesky(normal.T, lower=True, overwrite_a=True, check_finite=False))


def solve_ridge(normal: Floats, moments: Floats) -> tuple[Floats, Floats]:
    """Return the coefficients, shape (n_features,), and the `cholesky_factor` of `normal`.

    normal: (n_features, n_features), XᵀX plus the penalties; it is overwritten. moments: (n_features,), Xᵀy.
    """
    from scipy.linalg import cho_solve

    factor = cholesky_factor(normal)
    return cho_solve((factor, True), moments, check_finite=False), factor


def fit_ridge(strata: Sequence[Rows], groups: Ints, robust: bool = False) -> Ridge:
    """Return the Bayesian ridge fit whose penalties, one per group of features, maximise the evidence.

    Each principal component of the targets has its own penalties, found by MacKay's (1992) fixed-point
    iteration. scikit-learn's ARDRegression is the case of one feature per group.

    groups: shape (n_features,), each feature's group, counted from 0.
    `robust` gives the first stratum Student-t noise, so that a run on another branch does not bend the fit.
    """
    first, *others = (rows for rows in strata if rows.freedom > 0)
    fit = _fit([first, *others], groups)
    trusted = first
    for _ in range(_ROBUST_STEPS if robust else 0):
        # Residuals as if each row were left out, or an outlier would excuse itself.
        leverage = np.minimum(fit.variance(trusted.design) / fit.noise - 1, _MOST_LEVERAGE)
        squares = ((first.targets - first.design @ fit.weights) ** 2).sum(axis=1) / (1 - leverage) ** 2
        variance = _MEAN_OVER_MEDIAN_SQUARE * np.median(squares) + 1e-30
        # Student's weights (n + 1) / (n + r² / variance), with n = 2 degrees of freedom.
        trust = np.sqrt(3 / (2 + squares / variance))[:, None]
        trusted = Rows(trust * first.design, trust * first.targets, first.freedom)
        fit = _fit([trusted, *others], groups)
    return fit


def _fit(strata: Sequence[Rows], groups: Ints) -> Ridge:
    evidence = _Evidence(strata, groups)
    spread, axes = np.linalg.eigh(sum(rows.targets.T @ rows.targets for rows in strata))
    weights = np.zeros((len(groups), len(axes)))
    covariance = np.zeros((len(groups),) * 2)
    noise = max(float(spread[:-_COMPONENTS].sum() / evidence.freedoms.sum()), 0)
    for axis in axes.T[-_COMPONENTS:]:
        found = evidence.maximise(axis)
        weights += np.outer(found[0], axis)
        covariance += found[1]
        noise += found[2]
    return Ridge(weights, covariance, noise)


def _inverse(covariance: Floats) -> Floats:
    """Return the inverse. Most of training is spent here, and Cholesky's needs under half the work of LU."""
    from scipy.linalg.lapack import dpotrf, dtrtri

    factor, failed = dpotrf(covariance.T, lower=True)
    if failed:  # by rounding, on labels that have no noise
        return np.linalg.inv(covariance)
    root = dtrtri(factor, lower=True, overwrite_c=True)[0]
    return np.asarray(root.T @ root)


class _Evidence:
    """Each stratum is reduced to its rank, so the cost follows the fewer of rows and features."""

    def __init__(self, strata: Sequence[Rows], groups: Ints) -> None:
        designs = []
        targets = []
        self.unreachable = []
        for rows in strata:
            span, triangle = np.linalg.qr(rows.design)
            designs.append(triangle)
            targets.append(span.T @ rows.targets)
            rest = rows.targets - span @ targets[-1]
            self.unreachable.append(rest.T @ rest)
        self.design = np.vstack(designs)
        self.targets = np.vstack(targets)
        self.groups = groups
        self.strata = np.repeat(range(len(strata)), [len(design) for design in designs])
        self.freedoms = np.array([rows.freedom for rows in strata])
        self.kernels = np.array([(x := self.design[:, groups == g]) @ x.T for g in range(groups.max() + 1)])

    def maximise(self, axis: Floats) -> tuple[Floats, Floats, float]:
        """Return, for one combination of the targets: the weights, their covariance and the first noise."""
        values = self.targets @ axis
        lost = np.array(self.unreachable) @ axis @ axis
        total = (values @ values + lost.sum()) / self.freedoms.sum() + 1e-20
        variances = total / np.maximum(np.bincount(self.groups), 1)
        noises = np.full(len(lost), 0.3 * total)
        prior = _PRIOR_COUNT * _PRIOR_SHARE * variances
        flat = self.kernels.reshape(len(variances), -1)
        for step in range(_STEPS + 1):
            diagonal = noises[self.strata]
            inverse = _inverse((variances @ flat).reshape(len(values), -1) + np.diag(diagonal))
            dual = inverse @ values
            if step < _STEPS:
                determined = variances * (flat @ inverse.ravel())
                squares = np.bincount(self.groups, (dual @ self.design) ** 2)
                variances = (variances**2 * squares + prior) / (determined + _PRIOR_COUNT)
                rest = lost + np.bincount(self.strata, (diagonal * dual) ** 2)
                used = np.bincount(self.strata, 1 - diagonal * inverse.diagonal())
                noises = np.maximum(rest / np.maximum(self.freedoms - used, 1), 1e-6 * total)
        scaled = self.design * variances[self.groups]
        return dual @ scaled, np.diag(variances[self.groups]) - scaled.T @ inverse @ scaled, float(noises[0])
