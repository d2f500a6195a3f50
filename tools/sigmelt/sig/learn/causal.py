"""The model's last layer: it adds just enough poles of positive weight that Im Σ is negative everywhere."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from libsigio.legendre import basis
from libsigio.units import Floats, Ints

# Far out, Im Σ is a smooth polynomial in 1/ω. It is sampled there at frequencies in this ratio,
# with a share of its size to spare that covers what lies between them.
_RATIO = 1.07
_MARGIN = 0.005


@dataclass(frozen=True)
class CausalLayer:
    """Pairs of poles at ±ε, each of which looks after one band of frequencies. Their real part is zero."""

    damping: Floats  # (n_frequencies, n_legendre): takes coefficients to -ω Im Σ, up to a factor
    margins: Floats  # (n_frequencies,)
    pairs: Floats  # (n_pairs, n_legendre)
    bands: Ints  # (n_frequencies,), the pair of each

    def __call__(self, series_eV: Floats) -> Floats:
        """Make symmetric series (n_sites, n_legendre, size, size) causal. This commutes with rotations."""
        count, _, size, _ = series_eV.shape
        values = self.damping @ series_eV.reshape(count, -1, size * size)
        means = values[..., :: size + 1].mean(axis=2)
        squares = np.einsum("snk,snk->sn", values, values)
        needed = (self.margins + 1e-9) * np.sqrt(squares) + 1e-9
        # No eigenvalue is below this bound, which settles most matrices cheaply.
        lowest = means - np.sqrt(np.maximum(squares - size * means**2, 0) * (size - 1) / size)
        if not (unsettled := lowest < needed).any():
            return series_eV
        lowest[unsettled] = np.linalg.eigvalsh(values[unsettled].reshape(-1, size, size))[:, 0]
        lacking = needed - lowest
        added_eV = np.zeros(series_eV.shape[:2])
        # A pair only helps the other bands, so one sweep is enough.
        for band, pair in reversed(list(enumerate(self.pairs))):
            gains = self.damping @ pair
            own = self.bands == band
            weights = (lacking[:, own] / gains[own]).max(axis=1, initial=0, keepdims=True)
            lacking = lacking - weights * gains
            added_eV = added_eV + weights * pair
        return np.asarray(series_eV + added_eV[..., None, None] * np.eye(size))


@lru_cache(maxsize=4)
def causal_layer(n_legendre: int) -> CausalLayer:
    """Return the guard for series of this order. In units of the temperature it is the same at any."""
    dense = 2 * n_legendre
    steps = np.arange(1, np.log(20 * n_legendre) / np.log(_RATIO))
    n = np.concatenate([np.arange(dense), dense * _RATIO**steps, [1e12]]).astype(np.int64)
    x = (n + 0.5) * np.pi
    # βε/2 of the poles. A series of this order holds those up to the last to better than a percent.
    halves = np.append(0, 2.0 ** np.arange(1, np.log2(max(n_legendre**2 / 16, 3))))
    pairs = np.array([_pole_pair(half, n_legendre) for half in halves])
    damping = -x[:, None] * basis(n, n_legendre)[:, 1:].imag
    return CausalLayer(damping, _MARGIN * (n >= dense), pairs, np.searchsorted(halves, x) - 1)


def _pole_pair(half: float, n_legendre: int) -> Floats:
    """Return the Legendre coefficients of -cosh(x βε/2) over -1 < x < 1, up to a positive factor."""
    x, weights = np.polynomial.legendre.leggauss(2 * n_legendre + 20)
    values = weights * (np.exp(half * (x - 1)) + np.exp(-half * (x + 1)))
    series = -np.sqrt(2 * np.arange(n_legendre) + 1) * (
        values @ np.polynomial.legendre.legvander(x, n_legendre - 1)
    )
    series[1::2] = 0
    return np.asarray(series)
