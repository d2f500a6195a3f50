"""The temperature to which a hot and a cold run relax, its standard error, and the test of convergence."""

from typing import NamedTuple

import numpy as np

from libsigio.units import Floats
from sigmelt.numerics.series import lagged_products, standard_error

# In relaxation times, for each side. Fewer kept would leave the error itself too uncertain.
_DISCARDED = 2
_KEPT = 6
_FEWEST_KEPT = 100
# In blocks: the kinetic energy's own fluctuations are gone after the first, and average out over the second.
_FAST = 2
_BIN = 4
# Two halves of the data disagree beyond so many errors of their difference, which chance gives once in 80.
_DISAGREEMENT = 2.5
# The correlation time is read from the lag at which the mean square change is this share of the variance.
_DECAYED = 0.35
# Per atom, in k. At constant enthalpy the slow variance is T² over the heat capacity; metals have 3.3 to 4.3.
_HEAT_CAPACITY = 3.8


class Estimate(NamedTuple):
    """A melting point with its statistical error. `sides_K` are the means of the hot and the cold run."""

    tm_K: float
    error_K: float
    sides_K: list[float]
    # These three are in blocks.
    relaxation: float
    discarded: int
    # How long each side must be before the error can be trusted.
    shortest: float
    # Why the run has not converged, or None if it has.
    unconverged: str | None

    def blocks_needed(self, done: int, error_K: float) -> float:
        """Return the blocks of each side, the `done` ones among them, that should give `error_K`."""
        return max(self.shortest, self.discarded + (done - self.discarded) * (self.error_K / error_K) ** 2)


def estimate(temperatures_K: Floats, n_atoms: int) -> Estimate:
    """Return the mean temperature after equilibration, and its error.

    temperatures_K: (2, n_blocks) of the production runs, the hot side first. The error is the larger of that
    from the autocorrelation and √(2 τ var / n), with the τ and var of `_slow_fluctuations`.
    """
    n = temperatures_K.shape[1]
    relaxation = _relaxation(temperatures_K - temperatures_K[:, n // 4 :].mean())
    crossings = np.flatnonzero(np.convolve(temperatures_K[0] - temperatures_K[1], np.ones(5), "valid") < 0)
    # What is left of the two starts after this cancels in their mean.
    discarded = int(min(_DISCARDED * relaxation, n // 2))
    kept_K = temperatures_K[:, discarded:]
    tm_K = float(kept_K.mean())
    sides_K = kept_K.mean(axis=1)
    variance_K2, correlation_time = _slow_fluctuations(kept_K, tm_K**2 / (_HEAT_CAPACITY * n_atoms))
    error_K = max(standard_error(kept_K), np.sqrt(variance_K2 * 2 * correlation_time / kept_K.size))
    relaxation = (relaxation + correlation_time) / 2
    early_K, late_K = (half.mean() for half in np.array_split(kept_K, 2, axis=1))
    shortest = _DISCARDED * relaxation + max(_KEPT * relaxation, _FEWEST_KEPT)
    # A difference of two halves has twice the error of their mean.
    tolerance_K = _DISAGREEMENT * 2 * error_K
    reasons = {
        "the temperatures of the hot and the cold run have not met": not len(crossings),
        "the run is too short for its relaxation time": n < shortest,
        "the hot and the cold run disagree": abs(sides_K[0] - sides_K[1]) > tolerance_K,
        "the temperature still drifts": abs(early_K - late_K) > tolerance_K,
    }
    reason = next((text for text, holds in reasons.items() if holds), None)
    return Estimate(tm_K, float(error_K), sides_K.tolist(), relaxation, discarded, shortest, reason)


def short_estimate(temperatures_K: Floats, averaged: int, n_atoms: int) -> Estimate:
    """Return the mean of the last `averaged` blocks of one run, which may still remember its start."""
    n = len(temperatures_K)
    tm_K = float(temperatures_K[-averaged:].mean())
    # So short a mean is hardly surer than one moment's temperature, whose spread this is.
    spread_K = tm_K * (2 / 3 / n_atoms) ** 0.5
    # What is left of the start is less than the drift so far, unless it takes longer than the run to decay.
    drift_K = tm_K - float(temperatures_K[:averaged].mean())
    return Estimate(tm_K, float(np.hypot(spread_K, drift_K)), [tm_K], 0, n - averaged, n, None)


def _relaxation(offsets_K: Floats) -> float:
    """Return the lag over which an offset falls by e. The approach from the start counts too."""
    n = offsets_K.shape[1]
    window = n // 2
    # The same starting times for every lag. An earlier block stands in for each, so fast noise drops out.
    products = lagged_products(offsets_K, n - window)[_FAST : window + 1]
    below = np.flatnonzero(products <= products[0] / np.e)
    return float(max(1, below[0] if len(below) else window))


def _slow_fluctuations(temperatures_K: Floats, expected_K2: float) -> tuple[float, float]:
    """Return the variance of the slow part in K², and its correlation time in blocks.

    A short run can look calm by chance, and would then be the one to stop. But thermodynamics gives the
    variance, and with it the time follows from how fast the temperature spreads, which is soon known well.
    """
    n = temperatures_K.shape[1] // _BIN
    bins_K = temperatures_K[:, -n * _BIN :].reshape(len(temperatures_K), n, _BIN).mean(axis=2)
    # At constant volume it is less than expected.
    variance_K2 = min(expected_K2, 3 * float(bins_K.var()))
    first_K2 = np.mean(np.diff(bins_K) ** 2) / 2
    lag = 2
    share = 0.0
    for lag in range(2, n // 2 + 1):
        share = (np.mean((bins_K[:, lag:] - bins_K[:, :-lag]) ** 2) / 2 - first_K2) / variance_K2
        if share > _DECAYED:
            break
    time = np.inf
    for _ in range(3):
        # The first lag has already used up part of the variance.
        time = _BIN * (lag - 1) / -np.log(1 - np.clip(share * np.exp(_BIN / time), 0.05, 0.8))
    return variance_K2, float(time)
