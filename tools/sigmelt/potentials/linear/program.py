"""A basis in the form that the kernels run: sums over an atom's neighbours, and then a list of products.

The registers are a block of sums for each element of the neighbours, the constants, and the results of the
products. A block holds the fine radial functions, and then the coarse ones times each monomial of the
direction. So a pair costs the same for any number of channels.
"""

from typing import NamedTuple, Protocol

import numpy as np

from libsigio.units import Floats, Ints
from sigmelt.numerics.jit import aligned

from .lanes import padded

# Four coefficients of a uniform cubic B-spline, times this, give those of 1, t, t² and t³.
_TO_POWERS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


class Tables(Protocol):
    """What a program is made from: the fields of `Basis`."""

    cutoff_A: float
    radial: np.ndarray
    n_coarse: int
    channels: np.ndarray
    powers: np.ndarray
    harmonics: np.ndarray
    exponents: np.ndarray
    terms: np.ndarray
    factors: np.ndarray
    n_features: int

    @property
    def n_pair(self) -> int:
        """The number of pair features of each element."""


class Program(NamedTuple):
    # (n_steps, 4, n_functions): each step's cubics. The fine functions come first, and both kinds are padded.
    cubics: Floats
    cutoff_A: float
    n_fine: int
    n_coarse: int
    first_coarse: int  # among the cubics, and in a block
    powers: Ints  # as in `Basis`
    block_size: int
    first_constant: int
    n_registers: int
    constants: Floats  # (n_constants,)
    # In turn, register terms[t, 0] gains factors[t] times registers terms[t, 1] and terms[t, 2].
    terms: Ints
    factors: Floats
    features: Ints  # (n_features,), their registers

    def among(self, present: tuple[bool, ...]) -> Program:
        """Return it without the terms of the elements that are not present."""
        filled = np.ones(self.n_registers, bool)
        filled[: self.first_constant] = np.repeat(present, self.block_size)
        used = filled.take(self.terms[:, 1]) & filled.take(self.terms[:, 2])
        return self._replace(terms=self.terms.compress(used, axis=0), factors=self.factors[used])


def _used_monomials(powers: Ints, harmonics: Floats) -> tuple[Ints, Floats]:
    """Return both tables without the monomials that no harmonic needs."""
    used = harmonics.any(1)
    used[0] = True
    for monomial in reversed(range(len(powers))):
        used[powers[monomial, 0]] |= used[monomial]
    return np.column_stack([np.cumsum(used)[powers[used, 0]] - 1, powers[used, 1]]), harmonics[used]


def program_of(basis: Tables) -> Program:
    """Return the program for any cell. Of the constants it has only the last, which is 1."""
    n_elements, n_channels = basis.channels.shape
    n_coarse = basis.n_coarse
    n_fine = basis.n_pair // n_elements
    first_coarse = padded(n_fine)
    radial = np.zeros((len(basis.radial), first_coarse + padded(n_coarse)))
    radial[:, first_coarse + np.arange(n_coarse)], radial[:, :n_fine] = np.hsplit(basis.radial, [n_coarse])
    windows = np.lib.stride_tricks.sliding_window_view(radial, 4, axis=0)
    powers, harmonics = _used_monomials(basis.powers, basis.harmonics[:, : basis.harmonics.shape[1] // 4])
    block_size = first_coarse + len(harmonics) * padded(n_coarse)
    blocks = np.arange(n_elements * block_size).reshape(n_elements, -1)
    moments = blocks[:, first_coarse:].reshape(n_elements, len(harmonics), -1)[..., :n_coarse]
    # Where the registers of `Basis.terms` lie. The 1 and the moments of each channel follow them.
    rest = blocks.size + np.arange(basis.terms[:, 0].max() + 1 - basis.n_pair)
    n_constants = len(basis.exponents)
    one = blocks.size + n_constants
    rest[n_constants:] += 1
    places = np.append(blocks[:, :n_fine], rest)
    mixed = rest[-1] + 1 + np.arange(n_channels * moments[0].size).reshape(n_channels, *moments[0].shape)
    densities = rest[n_constants:][: n_channels * n_coarse * harmonics.shape[1]]
    densities = densities.reshape(n_channels, n_coarse, -1)
    kind, channel, monomial = np.nonzero(basis.channels[:, :, None] * harmonics.any(1))
    factors = [basis.channels[kind, channel].repeat(n_coarse)]
    sums = [(mixed[channel, monomial], moments[kind, monomial])]
    monomial, harmonic = np.nonzero(harmonics)
    factors += [harmonics[monomial, harmonic].repeat(n_channels * n_coarse), basis.factors]
    sums += [(densities[..., harmonic].transpose(2, 0, 1), mixed[:, monomial].swapaxes(0, 1))]
    terms = [np.column_stack([at.ravel(), source.ravel(), np.full(at.size, one)]) for at, source in sums]
    n_products = basis.n_features - basis.n_pair - 1
    return Program(
        aligned(_TO_POWERS @ windows.swapaxes(1, 2)),
        float(basis.cutoff_A),
        n_fine,
        n_coarse,
        first_coarse,
        powers,
        block_size,
        blocks.size,
        int(mixed.max()) + 1,
        np.ones(1),
        np.vstack([*terms, places[basis.terms]]).astype(np.uint32),
        np.concatenate(factors),
        np.append(places[: basis.n_pair + 1], places[len(places) - n_products :]).astype(np.uint32),
    )
