"""The Legendre basis on the Matsubara axis, in the TRIQS convention.

ΔΣ(iω_n) = Σ_l T_nl S_l with T_nl = (-1)^n i^(l+1) √(2l+1) j_l((2n+1)π/2), and real S_l in eV.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from .formats.sigma import Block, Sigma, coefficients_eV
from .units import Complexes, Floats, Ints


def matsubara_eV(beta_per_eV: float, count: int) -> Floats:
    """Return the first `count` fermionic Matsubara frequencies, (2n+1)π/β, in eV."""
    return np.asarray((2 * np.arange(count) + 1) * np.pi / beta_per_eV)


def matsubara_position(omega_eV: Floats, beta_per_eV: float) -> Floats:
    """Return n such that ω = (2n+1)π/β, made whole where it is within printing error of that."""
    position = (omega_eV * beta_per_eV / np.pi - 1) / 2
    whole: Floats = np.rint(position)
    return np.asarray(np.where(np.abs(position - whole) < 1e-3 + 1e-5 * whole, whole, position))


def _bessel_table(n: Ints, n_legendre: int) -> Floats:
    """Return (-1)^n j_l((2n+1)π/2), shape (n_legendre, n_frequencies), without scipy's slow import."""
    x = (2 * n + 1) * np.pi / 2
    # Recurring upwards is stable while l < x. Above that, use ratios j_l / j_(l-1) found downwards.
    low = x < n_legendre
    ratios = np.zeros((n_legendre + 1, low.sum()))
    ratio = np.zeros(low.sum())
    for order in range(n_legendre + 60, 0, -1):
        ratio = np.where(order >= x[low], 1 / ((2 * order + 1) / x[low] - ratio), 0)
        ratios[min(order, n_legendre)] = ratio
    table = np.empty((n_legendre + 1, len(n)))
    table[0] = 1 / x
    below = np.zeros(len(n))
    for order in range(1, n_legendre):
        table[order] = (2 * order - 1) / x * table[order - 1] - below
        below = table[order - 1]
        table[order, low] = np.where(order >= x[low], ratios[order] * below[low], table[order, low])
    return table[:n_legendre]


def basis(n: Ints, n_legendre: int) -> Complexes:
    """Return [1, T_n0, T_n1, ...], shape (n_frequencies, 1 + n_legendre): it multiplies [Σ(∞), S_l]."""
    return _cached_basis(np.asarray(n, np.int64).tobytes(), n_legendre)


@lru_cache(maxsize=8)
def _cached_basis(indices: bytes, n_legendre: int) -> Complexes:
    n = np.frombuffer(indices, np.int64)
    orders = np.arange(n_legendre)
    phases = np.array([1j, -1, -1j, 1])[orders % 4] * np.sqrt(2 * orders + 1)
    matrix = np.asarray(np.column_stack([np.ones(len(n)), _bessel_table(n, n_legendre).T * phases]), complex)
    matrix.flags.writeable = False
    return matrix


def evaluate(coefficients_eV: Floats, beta_per_eV: float, omega_eV: Floats) -> Complexes:
    """Return the functions of `coefficients_eV` (n_functions, 1 + n_legendre) at `omega_eV`.

    Exact at Matsubara frequencies, linear between them, and constant below the first.
    """
    position = np.maximum(matsubara_position(omega_eV, beta_per_eV), 0)
    below = position.astype(np.int64)
    n_legendre = coefficients_eV.shape[1] - 1
    matrix = basis(below, n_legendre)
    share = (position - below)[:, None]
    if share.any():
        matrix = (1 - share) * matrix + share * basis(below + 1, n_legendre)
    return coefficients_eV @ matrix.T


def _transposed(blocks: Sequence[Block], n_functions: int) -> Ints:
    partner = np.arange(n_functions + 1)
    for block in blocks:
        numbers = np.array(block.components)
        paired = (numbers > 0) & (numbers.T > 0)
        partner[numbers[paired]] = numbers.T[paired]
    return partner[1:] - 1


def pack_hermitian(elements_eV: Complexes, blocks: Sequence[Block]) -> Complexes:
    """Turn matrix elements (n_functions, n_frequencies) into functions with real Legendre coefficients.

    The coefficients of a matrix form a Hermitian H. We store Re H + Im H, which loses nothing, as one
    part is symmetric and the other antisymmetric. Diagonal and symmetric elements do not change.
    """
    mirrored_eV = elements_eV[_transposed(blocks, len(elements_eV))]
    return np.asarray(((1 - 1j) * elements_eV + (1 + 1j) * mirrored_eV) / 2)


def unpack_hermitian(functions_eV: Complexes, blocks: Sequence[Block]) -> Complexes:
    """Return the matrix elements (n_functions, n_frequencies) that `pack_hermitian` was given."""
    return pack_hermitian(functions_eV.conj(), blocks).conj()


def reconstruct(record: Sigma, omega_eV: Floats) -> Complexes:
    """Return Σ, shape (n_components + n_couplings, n_frequencies): the dynamic part if Σ(∞) is unknown."""
    if not (record.legendre_eV and record.beta_per_eV):
        raise ValueError(f"record {record.id!r} does not hold a self-energy")
    return unpack_hermitian(evaluate(coefficients_eV(record), record.beta_per_eV, omega_eV), record.blocks)


def matsubara_fields(record: Sigma, count: int) -> dict[str, object] | None:
    """Return a record's `matsubara` field for the first `count` frequencies; None if it has no Σ."""
    if not (record.legendre_eV and record.beta_per_eV):
        return None
    omega_eV = matsubara_eV(record.beta_per_eV, count)
    main, couplings = np.split(reconstruct(record, omega_eV), [len(record.legendre_eV)])
    real = "real_eV" if record.complete else "real_dynamic_eV"
    fields = {"omega_eV": omega_eV, real: main.real, "imag_eV": main.imag}
    if len(couplings):
        fields |= {f"couplings_{real}": couplings.real, "couplings_imag_eV": couplings.imag}
    return {name: values.tolist() for name, values in fields.items()}
