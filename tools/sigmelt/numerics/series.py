"""Statistics of correlated time series."""

import numpy as np

from libsigio.units import Floats


def lagged_products(values: Floats) -> Floats:
    """Return Σ x(t) x(t + lag) for every lag, summed over the series. values: (n_series, n_times)."""
    n = values.shape[1]
    return np.fft.irfft((abs(np.fft.rfft(values, 2 * n)) ** 2).sum(axis=0))[:n]


def inefficiency(values: Floats) -> float:
    """Return how many samples are worth one independent one, by Geyer's (1992) initial positive sequence.

    values: (n_times,), or (n_series, n_times) of series with one mean.
    """
    values = np.atleast_2d(values)
    products = lagged_products(values - values.mean())
    if len(products) < 4 or not products[0] > 0:
        return 1.0
    pairs = products[: len(products) // 2 * 2].reshape(-1, 2).sum(axis=1) / products[0]
    positive = pairs[np.minimum.accumulate(pairs) > 0]
    # Taking out the sample's own mean lowers every term (Wolff 2004).
    return float(max(1, (2 * positive.sum() - 1) * (1 + (4 * len(positive) - 1) / values.size)))


def standard_error(values: Floats) -> float:
    """Of the mean, for values as in `inefficiency`."""
    return float(np.sqrt(values.var(ddof=1) * inefficiency(values) / values.size))
