"""The fixed point of a DFT+DMFT loop, estimated with its error from the whole series of solves.

Near its fixed point the loop is linear, so each logged quantity is

    y(t) = y* + (quick transient) + a λ^t + noise,

where t counts solves. The slowest eigenvalue λ belongs to the loop, so the energy, μ and the occupancies
share it. The noise is autoregressive, which covers alternation. All three terms are Gaussian given their
scales, so y* follows by generalised least squares, and the scales are summed over on grids with their
marginal likelihoods as weights. docs/methods.md has the priors, and docs/benchmarks.md their test.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean

import numpy as np

from ..units import Floats
from .runs import Solve
from .solve_quality import failed_solves, noise_variances

# Taken where a log does not give the fraction of the new self-energy that is mixed in.
USUAL_MIXING = 0.5
# Earlier solves add little, and the cost grows as the cube.
MAX_SOLVES = 100

# Linear mixing turns an eigenvalue J into λ = 1 - mixing (1 - J). These are 1 - J; FeO's is 0.1.
_GAPS = np.array([0.6, 0.35, 0.2, 0.12, 0.07])
# The transient has three modes of the charge density, that of a self-energy which the solver gets right at
# once, and a weaker one at a middling gap, as in cerium. The sizes are relative to the transient's scale.
_DENSITY_RATES = (-0.3, 0.2, 0.5)
_MIDDLE_GAP = 0.45
_MODE_SIZES = np.array([0.45, 0.45, 0.45, 0.45, 0.135])
# The first solves are not yet linear, so they also scatter freely by this much, which fades at this rate.
_ROUGHNESS = 0.3
_ROUGHNESS_RATE = 0.4
# The noise's correlation from solve to solve, and its prior. Ferromagnetic iron alternates at -0.9.
_CORRELATIONS = np.array([-0.9, -0.5, 0.0, 0.4, 0.75])
_CORRELATION_PRIOR = np.array([0.08, 0.17, 0.45, 0.22, 0.08])
# The grids of scales, per site: the noise, the transient over the noise, and the slow mode's amplitude.
_NOISES_EV = np.geomspace(3e-5, 3, 34)
_TRANSIENT_RATIOS = np.geomspace(0.1, 2e4, 12)
_DRIFTS_EV = np.geomspace(3e-4, 3, 11)

# Priors on scales, as (median, factor of one standard deviation), set on the benchmark's design runs.
_DRIFT_PRIOR_EV = (0.02, 4.0)
_TRANSIENT_OVER_DRIFT = (5.0, 2.5)
_NOISE_PRIOR_EV = (0.003, 5.0)
# The solver's error is that of the interaction energy, most of which the double counting cancels.
_NOISE_OVER_SOLVER_ERROR = (0.35, 1.8)
# The slow mode moves the energy by about so much per electron: 0.5 in FeO and 1 in cerium.
_EV_PER_ELECTRON = 1.0
# The chance that μ or an occupancy says nothing about the energy's drift, as μ in a gap.
_UNRELATED = 0.2
# An alternation of amplitude A is not centred on the fixed point, but about A² over this from it. Iron's mean
# is 0.15 eV off at an amplitude of 0.32 eV.
_LINEAR_RANGE_EV = 0.7
_ALTERNATING_STEPS = 4
# Steps count as almost equal within this factor, in up to so many solves. Noise makes them so once in ten.
_EQUAL_STEPS = 0.6
_SHORT_SERIES = 5


@dataclass(frozen=True)
class Estimate:
    """The fixed point of the energy per cell or, in a run that logs no energy, of μ."""

    value_eV: float
    error_eV: float  # one standard error, remaining drift included
    error_eV_per_site: float  # for μ, the same as `error_eV`
    is_energy: bool
    failed: tuple[int, ...] = ()  # the numbers of the solves that were left out
    alternation_eV_per_site: float = 0.0  # half the swing from solve to solve, if its sign alternates


def estimate_fixed_point(
    solves: Sequence[Solve], n_sites: int = 1, mixing: float | None = None
) -> Estimate | None:
    """Return the fixed point that `solves` approach, or None without two solves that log an energy or μ.

    n_sites: the correlated atoms in the cell. mixing: the fraction of the new self-energy that is kept.
    """
    return _estimate(tuple(solves[-MAX_SOLVES:]), n_sites, min(mixing or USUAL_MIXING, 1))


@lru_cache(maxsize=64)
def _estimate(solves: tuple[Solve, ...], n_sites: int, mixing: float) -> Estimate | None:
    is_energy = bool(solves) and solves[-1].energy_eV is not None
    logged = [s for s in solves if (s.energy_eV if is_energy else s.mu_eV) is not None]
    failed = failed_solves(logged, n_sites)
    kept = [solve for solve in logged if solve.number not in failed]
    if len(kept) < 2:
        return None
    size = n_sites if is_energy else 1
    series_eV = _series_eV(kept, n_sites)
    times = np.array([solve.number - logged[0].number for solve in kept], float)
    variances, solver_error_eV = noise_variances(kept)
    noise_prior_eV = _NOISE_PRIOR_EV
    if is_energy and solver_error_eV:
        ratio, spread = _NOISE_OVER_SOLVER_ERROR
        noise_prior_eV = (ratio * solver_error_eV / n_sites, spread)
    mean_eV, error_eV = _posterior(times, series_eV - series_eV[-1], variances, mixing, noise_prior_eV)
    swing_eV = _alternation_eV(series_eV[:, 0])
    error_eV = float(np.hypot(error_eV, swing_eV**2 / _LINEAR_RANGE_EV))
    error_eV = max(error_eV, _unresolved_drift_eV(series_eV[:, 0], mixing))
    value_eV = size * float(series_eV[-1, 0] + mean_eV)
    return Estimate(value_eV, size * error_eV, error_eV, is_energy, failed, swing_eV)


def _series_eV(solves: Sequence[Solve], n_sites: int) -> Floats:
    """Return the energy per site, μ and the occupancies, in eV; shape (n_solves, those always logged)."""
    columns: list[list[float | None]] = [
        [None if s.energy_eV is None else s.energy_eV / n_sites for s in solves],
        [s.mu_eV for s in solves],
        [_EV_PER_ELECTRON * fmean(s.n_imp) if s.n_imp else None for s in solves],
        [_EV_PER_ELECTRON * fmean(s.n_lat) if s.n_lat else None for s in solves],
    ]
    first, *others = (column for column in columns if None not in column)
    # A number that never changes, as a fixed μ, says nothing about the loop.
    return np.array([first, *(column for column in others if len(set(column)) > 1)], float).T


def _alternation_eV(values_eV: Floats) -> float:
    """Return half the mean size of the last steps if they go up and down in turn, and otherwise 0."""
    steps_eV = np.diff(values_eV[-_ALTERNATING_STEPS - 1 :])
    alternates = len(values_eV) > _ALTERNATING_STEPS and (steps_eV[1:] * steps_eV[:-1] < 0).all()
    return float(abs(steps_eV).mean() / 2) if alternates else 0.0


def _unresolved_drift_eV(values_eV: Floats, mixing: float) -> float:
    """Return half of the way that a short series still has to go, if its steps are almost equal.

    So few solves cannot tell such a drift from noise, and the priors would take it for noise.
    """
    steps_eV = np.diff(values_eV)
    if not (2 < len(values_eV) <= _SHORT_SERIES and steps_eV.all()):
        return 0.0
    ratios = steps_eV[1:] / steps_eV[:-1]
    if not ((ratios > _EQUAL_STEPS) & (ratios < 1 / _EQUAL_STEPS)).all():
        return 0.0
    rate = min(ratios.mean(), 1 - mixing * _GAPS.min())
    return float(abs(steps_eV[-1]) * rate / (1 - rate) / 2)


def _log_prior(scales: Floats, median: Floats | float, spread: float) -> Floats:
    """Return the unnormalised log density of Student's t, with 5 degrees of freedom, in log(scale)."""
    return np.asarray(-3 * np.log1p((np.log(scales / median) / np.log(spread)) ** 2 / 5))


def _covariances(times: Floats, variances: Floats, mixing: float) -> Floats:
    """Return noise plus quick transient in units of the noise; shape (correlation, ratio, solve, solve)."""
    lags = abs(times[:, None] - times)
    correlations = _CORRELATIONS[:, None, None]
    # A poor solve has extra noise of its own.
    noise = correlations**lags / (1 - correlations**2) + np.diag(variances - 1)
    rates = np.array([*_DENSITY_RATES, 1 - mixing, 1 - mixing * _MIDDLE_GAP])
    modes = _MODE_SIZES[:, None] * rates[:, None] ** times
    transient = modes.T @ modes + np.diag((_ROUGHNESS * _ROUGHNESS_RATE**times) ** 2)
    return np.asarray(noise[:, None] + _TRANSIENT_RATIOS[:, None, None] ** 2 * transient)


def _posterior(
    times: Floats, series_eV: Floats, variances: Floats, mixing: float, noise_prior_eV: tuple[float, float]
) -> tuple[float, float]:
    """Return the first series' fixed point and its standard deviation."""
    rates = 1 - mixing * _GAPS
    factors = np.linalg.cholesky(_covariances(times, variances, mixing))
    columns = np.column_stack([np.ones(len(times)), rates ** times[:, None], series_eV])
    white = np.linalg.solve(factors, columns)
    products = white.swapaxes(-1, -2) @ white
    # Take the constant out of every column: its prior is flat.
    weight = products[..., 0, 0]
    means = products[..., 0, :] / weight[..., None]
    centred = products - means[..., :, None] * products[..., None, 0, :]
    log_volume = np.log(np.diagonal(factors, axis1=-2, axis2=-1)).sum(-1) + np.log(weight) / 2

    # From here on the axes are (correlation, transient ratio, noise, rate, drift).
    slow = np.arange(1, 1 + len(rates))
    noise_eV = _NOISES_EV[:, None, None]
    precision = centred[..., slow, slow][:, :, None, :, None] + (noise_eV / _DRIFTS_EV) ** 2
    transient_eV = _TRANSIENT_RATIOS[:, None, None, None] * noise_eV
    ratio, spread = _TRANSIENT_OVER_DRIFT
    transient_prior = np.exp(_log_prior(transient_eV, ratio * _DRIFTS_EV, spread))
    common = (
        (np.log(_CORRELATION_PRIOR)[:, None] - log_volume)[..., None, None, None]
        + np.log(transient_prior / transient_prior.sum(0))
        - (len(times) - 2) * np.log(noise_eV)
        - np.log(precision * _DRIFTS_EV**2) / 2
    )

    def fit(number: int, noise_prior_eV: tuple[float, float]) -> tuple[Floats, Floats]:
        """Return one series' likelihood times its priors, and its slow mode's amplitude."""
        column = 1 + len(rates) + number
        overlap = centred[..., slow, column][:, :, None, :, None]
        amplitude_eV = overlap / precision
        misfit = centred[..., column, column][..., None, None, None] - overlap * amplitude_eV
        logs = common + _log_prior(noise_eV, *noise_prior_eV) - misfit / (2 * noise_eV**2)
        # Far below this, exp is slow and adds nothing.
        return np.exp(np.maximum(logs - logs.max(), -60)), amplitude_eV

    drift_prior = np.exp(_log_prior(_DRIFTS_EV, *_DRIFT_PRIOR_EV))
    drift_prior /= drift_prior.sum()
    weights, amplitude_eV = fit(0, noise_prior_eV)
    weights *= drift_prior
    for number in range(1, series_eV.shape[1]):
        evidence = fit(number, _NOISE_PRIOR_EV)[0].sum(axis=(0, 1, 2))
        weights *= (1 - _UNRELATED) * evidence + _UNRELATED * (evidence @ drift_prior).mean()
    weights /= weights.sum()

    slow_means = means[..., slow][:, :, None, :, None]
    points_eV = means[..., 1 + len(rates)][..., None, None, None] - amplitude_eV * slow_means
    variances_eV2 = noise_eV**2 * (1 / weight[..., None, None, None] + slow_means**2 / precision)
    mean_eV = float((weights * points_eV).sum())
    error_eV = float(np.sqrt((weights * (variances_eV2 + (points_eV - mean_eV) ** 2)).sum()))
    return mean_eV, error_eV
