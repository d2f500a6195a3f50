"""Statistics of samples: autocorrelation, standard errors and the bootstrap of time series, and groups."""

import numpy as np

from libsigio.units import Floats, Ints

# So many draws fix a standard deviation to 1.6%.
_BOOTSTRAP_DRAWS = 2000
# A block of the bootstrap spans three times the inefficiency's excess over 1, and a series has five or more.
_BLOCK_LENGTH = 3
_FEWEST_BLOCKS = 5
# Energies in eV that are closer than this differ by rounding, whose correlation means nothing.
_ROUNDING = 1e-6


def lagged_products(values: Floats, n_origins: int | None = None) -> Floats:
    """Return Σ x(t) x(t + lag) for every lag, shape (n_times,), summed over the series.

    values: (n_series, n_times). The sum takes the first `n_origins` times t, or all of them.
    """
    n = values.shape[1]
    spectra = np.fft.rfft(values[:, :n_origins], 2 * n).conj() * np.fft.rfft(values, 2 * n)
    return np.fft.irfft(spectra.sum(axis=0))[:n]


def statistical_inefficiency(values: Floats) -> float:
    """Return g = 1 + 2 Σ C(lag)/C(0) ≥ 1, the number of samples that are worth one independent one.

    values: (n_times,), or (n_series, n_times) of series with one mean. The sum ends before the first pair of
    lags that is not positive, which is Geyer's initial positive sequence.
    """
    values = np.atleast_2d(values)
    products = lagged_products(values - values.mean())
    if len(products) < 4 or not products[0] > 0:
        return 1.0
    pairs = products[: len(products) // 2 * 2].reshape(-1, 2).sum(axis=1) / products[0]
    positive = pairs[np.minimum.accumulate(pairs) > 0]
    # Taking out the sample's own mean lowers every term (Wolff, hep-lat/0306017, eq. 49).
    return float(max(1, (2 * positive.sum() - 1) * (1 + (4 * len(positive) - 1) / values.size)))


def significant_inefficiency(values: Floats) -> float:
    """Return the statistical inefficiency of (n_times,) values, or 1 if they may be independent.

    They may be unless their autocorrelation at lag 1 exceeds 2/√n, two standard errors of white noise.
    """
    if np.ptp(values) < _ROUNDING:
        return 1.0
    products = lagged_products(values[None] - values.mean())
    return statistical_inefficiency(values) if products[1] > 2 * products[0] / len(values) ** 0.5 else 1.0


def standard_error(values: Floats) -> float:
    """Return the standard error of the mean, √(g var / n), for values as in `statistical_inefficiency`."""
    return float(np.sqrt(values.var(ddof=1) * statistical_inefficiency(values) / values.size))


def mean_difference(first: Floats, second: Floats) -> tuple[float, float]:
    """Return the mean of `second` less that of `first`, two independent series, and its standard error."""
    return float(second.mean() - first.mean()), float(np.hypot(standard_error(first), standard_error(second)))


def block_bootstrap(values: Floats, rng: np.random.Generator) -> Ints:
    """Return indices into (n_times,) values, shape (n_draws, n_times), from a circular block bootstrap."""
    n = len(values)
    wanted = round(_BLOCK_LENGTH * (significant_inefficiency(values) - 1))
    length = int(np.clip(wanted, 1, max(1, n // _FEWEST_BLOCKS)))
    starts = rng.integers(n, size=(_BOOTSTRAP_DRAWS, -(-n // length), 1))
    return ((starts + np.arange(length)) % n).reshape(_BOOTSTRAP_DRAWS, -1)[:, :n]


def group_means(values: Floats, groups: Ints) -> Floats:
    """Return each group's mean, shape (n_groups,). `groups` has each value's group, counted from 0."""
    return np.asarray(np.bincount(groups, values) / np.bincount(groups))


def pooled_variance(values: Floats, groups: Ints) -> tuple[float, int]:
    """Return the variance of the values about their groups' means, and its degrees of freedom."""
    means = group_means(values, groups)
    freedoms = len(values) - len(means)
    return float(((values - means[groups]) ** 2).sum() / max(freedoms, 1)), freedoms
