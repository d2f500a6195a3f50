"""Coordinates for a Legendre series in which distance is an RMS error in eV, weighted to low frequency."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from libsigio.legendre import basis
from libsigio.units import Floats

# So many have half of the weight. They decide the occupancy, and have the least noise.
_LOW_FREQUENCIES = 8


@dataclass(frozen=True)
class Metric:
    """Each array multiplies rows from the right."""

    to_coordinates: Floats
    to_series: Floats
    to_level: Floats  # (n_legendre,): the mean real part at low frequency


@lru_cache(maxsize=4)
def metric_of(n_legendre: int) -> Metric:
    """Return the metric for series of this order. It is the same at every temperature."""
    n = np.arange(100 + min(n_legendre**2 // 4, 20_000))
    shares = (1 + n / _LOW_FREQUENCIES) ** -2
    shares /= shares.sum()
    table = basis(n, n_legendre)[:, 1:]
    weighted = np.vstack([table.real, table.imag]) * np.sqrt(np.tile(shares, 2))[:, None]
    values, vectors = np.linalg.eigh(weighted.T @ weighted)
    root = np.sqrt(abs(values) + 1e-14)
    return Metric(vectors * root @ vectors.T, vectors / root @ vectors.T, shares @ table.real)
