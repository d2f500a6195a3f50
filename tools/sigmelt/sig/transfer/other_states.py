"""Carrying a self-energy to another temperature, U or J, so that each run of a scan can start the next."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from libsigio.archive import stack_padded
from libsigio.formats.sigma import Block, Sigma, coefficient_fields, coefficients_eV
from libsigio.legendre import matsubara_eV
from libsigio.state import Shell, State, mismatch, shell_like, shell_of
from libsigio.units import Floats

from ..encoding.interpolation import evaluate_smoothly
from ..encoding.legendre_fit import dense_rows, expand

# A line through two states is followed for at most so many times their spacing. Farther out it would
# multiply their noise by more than four.
_LONGEST_STEP = 2.0
# States lie on one line if they miss it by less than this share of the step, which allows for rounding.
_OFF_LINE = 0.02


def moved_state(state: State, wanted: State) -> State:
    """Return `state` with the temperature, U and J of `wanted`, wherever both know them."""
    shells = sorted({_moved_shell(shell, wanted) for shell in state.shells}, key=repr)
    beta_per_eV = state.beta_per_eV and (wanted.beta_per_eV or state.beta_per_eV)
    return replace(state, beta_per_eV=beta_per_eV, shells=tuple(shells))


def _moved_shell(shell: Shell, wanted: State) -> Shell:
    other = shell_like(shell, wanted)
    if other is None or other.U_eV is None or shell.U_eV is None:
        return shell
    J_eV = shell.J_eV if shell.J_eV is None or other.J_eV is None else other.J_eV
    # Σ is scaled by the ratio of U − J, so there must be one.
    if min(shell.U_eV - (shell.J_eV or 0), other.U_eV - (J_eV or 0)) <= 0:
        return shell
    return replace(shell, U_eV=other.U_eV, J_eV=J_eV)


def can_move(state: State, wanted: State) -> bool:
    """Say whether the two states differ in nothing but temperature, U and J."""
    return not mismatch(moved_state(state, wanted), wanted, trust_unknown=True)


def _offsets(state: State, wanted: State) -> Floats:
    """Return how far `state` is from `wanted`: in T over T, then in each shell's U and J over U."""
    offsets = [(wanted.beta_per_eV or 0) / (state.beta_per_eV or 1) - 1 if wanted.beta_per_eV else 0]
    for shell in wanted.shells:
        own = shell_like(shell, state) or shell
        for have_eV, want_eV in ((own.U_eV, shell.U_eV), (own.J_eV, shell.J_eV)):
            known = have_eV is not None and want_eV is not None and shell.U_eV
            offsets.append(((have_eV or 0) - (want_eV or 0)) / (shell.U_eV or 1) if known else 0)
    return np.array(offsets)


def scan_neighbours(states: Sequence[State], wanted: State) -> list[tuple[State, float]]:
    """Return the nearest of `states` to `wanted`, with a second if the three lie on a line, and weights.

    The weights add up to 1 and follow that line to `wanted`, as the secant predictor of a continuation
    method does. One is negative unless `wanted` lies between the two.
    """
    nearest, *others = sorted(states, key=lambda state: float(np.linalg.norm(_offsets(state, wanted))))
    start = _offsets(nearest, wanted)
    for other in others:
        step = _offsets(other, wanted) - start
        if not step.any() or other.double_counting != nearest.double_counting:
            continue
        weight = float(-start @ step / (step @ step))
        on_line = np.linalg.norm(start + weight * step) <= _OFF_LINE * np.linalg.norm(start)
        if on_line and abs(weight) < 1.001 * _LONGEST_STEP:
            return [(nearest, 1 - weight), (other, weight)]
    return [(nearest, 1.0)]


def at_state(record: Sigma, wanted: State) -> Sigma:
    """Return a complete record as a start for the temperature, U and J of `wanted`.

    With r the ratio of the two U − J, and V the double counting, Σ'(iω) − V' = r [Σ(iω/r) − V]. That is
    exact for Σ(∞) − V = (U − J)(1/2 − n) at a fixed occupancy n, and for the Hubbard bands of an atom.
    """
    old_beta = record.beta_per_eV or 0
    new_beta = wanted.beta_per_eV or old_beta
    shells = [_moved_shell(shell_of(block), wanted) for block in record.blocks]
    blocks = [replace(b, U_eV=s.U_eV, J_eV=s.J_eV) for b, s in zip(record.blocks, shells, strict=True)]
    table_eV = coefficients_eV(record)
    n_components = len(record.legendre_eV or [])
    ratios = np.ones(1 + len(table_eV))  # the first stands for an absent element
    for old, new in zip(record.blocks, blocks, strict=True):
        if old != new:
            ratios[np.array(old.components)] = _effective_U_eV(new) / _effective_U_eV(old)
    ratios = ratios[1:]
    omega_eV = matsubara_eV(new_beta, dense_rows(new_beta))
    values_eV = np.empty((len(table_eV), len(omega_eV)), complex)
    for ratio in set(ratios.tolist()):
        rows = ratios == ratio
        values_eV[rows] = ratio * evaluate_smoothly(table_eV[rows], old_beta, omega_eV / ratio)
    counted_eV = None
    if record.double_counting_eV:
        counted_eV = _double_counting_eV(np.array(record.double_counting_eV), record.blocks, blocks)
        values_eV[:n_components] += (counted_eV - ratios[:n_components] * record.double_counting_eV)[:, None]
    expansion = expand(omega_eV, new_beta, values_eV)
    return replace(
        record,
        **coefficient_fields(expansion.coefficients_eV(expansion.n_legendre), n_components),
        beta_per_eV=new_beta,
        blocks=blocks,
        double_counting_eV=None if counted_eV is None else counted_eV.tolist(),
    )


def _effective_U_eV(block: Block) -> float:
    return (block.U_eV or 0) - (block.J_eV or 0)


def _double_counting_eV(counted_eV: Floats, old: Sequence[Block], new: Sequence[Block]) -> Floats:
    """Return the double counting per component at the new U and J, with the occupancies as they were.

    In the fully localised limit it is U (n − 1/2) − J (n_spin − 1/2). Other schemes scale nearly alike.
    """
    rows = defaultdict[tuple[int, int | None], set[int]](set)
    for block in old:
        rows[block.atoms[0], block.angular_momentum].update(np.diagonal(block.components).tolist())
    moved_eV = counted_eV.copy()
    for before, after in zip(old, new, strict=True):
        if before == after:
            continue
        own = [number - 1 for number in rows[before.atoms[0], before.angular_momentum] if number]
        old_U_eV, new_U_eV = (block.U_eV or 0 for block in (before, after))
        old_J_eV, new_J_eV = (block.J_eV or 0 for block in (before, after))
        mean_eV = counted_eV[own].mean()
        occupancy = (mean_eV + (old_U_eV - old_J_eV) / 2) / (old_U_eV - old_J_eV / 2)
        spin_part_eV = (counted_eV[own] - mean_eV) * (new_J_eV / old_J_eV if old_J_eV else 1)
        moved_eV[own] = new_U_eV * (occupancy - 0.5) - new_J_eV * (occupancy - 1) / 2 + spin_part_eV
    return moved_eV


def weighted_start(starts: Sequence[Sigma], weights: Sequence[float]) -> Sigma:
    """Return the weighted sum of complete starts that have the same structure, state and blocks."""
    first = starts[0]

    def total(name: str) -> object:
        values = [getattr(start, name) for start in starts]
        return getattr(first, name) if None in values else np.dot(weights, values).tolist()

    table_eV = np.tensordot(weights, stack_padded([coefficients_eV(start) for start in starts]), 1)
    return replace(
        first,
        **coefficient_fields(table_eV, len(first.legendre_eV or [])),
        **{name: total(name) for name in ("double_counting_eV", "mu_eV", "occupancies")},
        donors=[
            replace(donor, weight=weight * donor.weight)
            for start, weight in zip(starts, weights, strict=True)
            for donor in start.donors or []
        ],
    )
