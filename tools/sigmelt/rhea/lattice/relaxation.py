"""Relaxing a decoration's positions and cell, from its ideal sites.

The method is limited-memory BFGS. As in a DFT code, it follows the forces, so it keeps the symmetry of the
ideal cell: pure bcc Ti stays bcc. Its first guess of the Hessian joins neighbours by equal springs.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from libsigio.units import Floats, Ints
from sigmelt.numerics.jit import kernel
from sigmelt.potentials.cell_list import inverted
from sigmelt.potentials.neighbours import find_pairs

from .mapping import LARGE_RATTLE, Rejection
from .parents import Decoration
from .volume_scan import IdealCell

# Of atomic numbers, a cell and positions: the energy in eV, the forces (n_atoms, 3) in eV/Å, and the virial
# (3, 3) in eV, which is ASE's stress times the volume.
Potential = Callable[[Ints, Floats, Floats], tuple[float, Floats, Floats]]

_IDENTITY = np.eye(3)
# A crystal has left its lattice beyond this principal strain at constant volume. Half way from bcc to fcc
# is 0.115, and ordered CuAu has 0.05.
MAX_RELAXED_SHEAR = 0.1
# Or with one atom this many neighbour distances from its site, or with an RMS of `LARGE_RATTLE`.
_MAX_RELAXED_DISPLACEMENT = 0.3
# A path may pass the limits by this factor on its way.
_OVERSHOOT = 1.3
# It ends when a step promises less than this per atom. At three times as much, soft crystals stopped
# up to 5 meV/atom short.
_LEAST_GAIN_EV = 1e-5
_MOST_STEPS = 150
# The longest step, in neighbour distances for an atom and as a strain for the cell.
_LONGEST_MOVE = 0.05
_LONGEST_STRAIN = 0.03
# The first Hessian, as shares of the stiffness in volume: of a shear, and of all of an atom's springs times
# the square of their length. They are those of a usual metal, and only change the number of steps.
_SHEAR_STIFFNESS = 0.8
_SPRING_STIFFNESS = 3.5
_LEAST_STIFFNESS_EV = 2.0
# Neighbours within this many neighbour distances get a spring: two shells of bcc, or one of fcc.
_SPRING_REACH = 1.25


@dataclass(frozen=True)
class Relaxed:
    """A decoration at rest, with its atoms in their order and the lattice's standard orientation."""

    cell_A: Floats  # (3, 3)
    positions_A: Floats  # (n_atoms, 3)
    shifts: Floats  # (n_atoms, 3), from the sites, in fractions of the cell's vectors
    strain: Floats  # (3, 3), symmetric, from the ideal cell
    energy_eV_per_atom: float
    # False where symmetry leaves nothing to relax but what the volume scan did.
    has_moved: bool


class LeftLattice(Rejection):
    """A relaxation that goes beyond its limits."""


def check_on_lattice(displacements: Floats, shear: float, lattice: str, slack: float = 1) -> None:
    """Raise LeftLattice if a crystal has left its lattice. Its displacements are in neighbour distances."""
    lengths = np.linalg.norm(displacements, axis=1) / slack
    if shear > slack * MAX_RELAXED_SHEAR:
        raise LeftLattice(f"relaxed, it leaves {lattice}: its cell shears by over {MAX_RELAXED_SHEAR:.0%}")
    if lengths.max() > _MAX_RELAXED_DISPLACEMENT or np.square(lengths).mean() > LARGE_RATTLE**2:
        raise LeftLattice(f"relaxed, it leaves {lattice}: its atoms move far from their sites")


def relax(
    decoration: Decoration, potential: Potential, start: IdealCell, farthest: float = _OVERSHOOT
) -> Relaxed:
    """Return the nearest minimum of the energy. Raises LeftLattice, or Rejection if none is found.

    The path may go to `farthest` times the limits of the lattice, and must end within them.
    """
    cell_A, sites_A = decoration.ideal_A(start.a_A, start.c_over_a)
    n_atoms = len(sites_A)
    spacing_A = decoration.lattice.spacing * np.cbrt(np.linalg.det(cell_A) / n_atoms)

    # The unknowns are rows: each atom's displacement before the strain, and then the symmetric strain.
    def geometry(x: Floats) -> tuple[Floats, Floats]:
        deformation = _IDENTITY + x[-3:]
        return cell_A @ deformation, (sites_A + x[:-3]) @ deformation

    def evaluate(x: Floats) -> tuple[float, Floats]:
        energy_eV, forces, virial_eV = potential(decoration.numbers, *geometry(x))
        deformation = _IDENTITY + x[-3:]
        on_cell = inverted(deformation) @ virial_eV
        gradient = np.concatenate([forces @ -deformation, (on_cell + on_cell.T) / 2])
        if not np.isfinite(energy_eV + gradient.sum()):
            raise Rejection("the surrogate's forces are not finite on the way to the relaxed cell")
        return energy_eV, gradient

    def check(x: Floats, slack: float) -> None:
        # Most steps are far inside the limits, which is quicker to tell.
        if (
            np.linalg.norm(x[-3:]) < slack * MAX_RELAXED_SHEAR
            and np.linalg.norm(x[:-3]) < slack * LARGE_RATTLE * spacing_A * n_atoms**0.5
            and _longest(x[:-3]) < slack * _MAX_RELAXED_DISPLACEMENT * spacing_A
        ):
            return
        stretches = np.log1p(np.linalg.eigvalsh(x[-3:]))
        shear = np.abs(stretches - stretches.sum() / 3).max()
        check_on_lattice(x[:-3] / spacing_A, shear, decoration.lattice.name, slack)

    first_guess = _first_inverse_hessian(cell_A, sites_A, spacing_A, start.stiffness_eV)
    x = np.zeros((n_atoms + 3, 3))
    energy_eV, gradient = evaluate(x)
    # Each step that showed a positive curvature, and its change of the gradient.
    history = np.empty((_MOST_STEPS, 2, x.size))
    n_kept = 0
    reach = 1.0
    for _ in range(_MOST_STEPS):
        step = -_inverse_hessian_times(gradient, history[:n_kept], first_guess)
        if (gain_eV := -np.vdot(step, gradient) / 2) < _LEAST_GAIN_EV * n_atoms:
            check(x, 1)
            shifts = x[:-3] @ np.linalg.inv(cell_A)
            return Relaxed(*geometry(x), shifts, x[-3:], float(energy_eV - gain_eV) / n_atoms, bool(x.any()))
        moved = _longest(step[:-3]) / spacing_A / _LONGEST_MOVE
        size = float(max(moved, np.linalg.norm(step[-3:]) / _LONGEST_STRAIN))
        step *= min(1, reach / size)
        new_eV, new_gradient = evaluate(x + step)
        if np.vdot(step, change := new_gradient - gradient) > 0:
            history[n_kept] = step.ravel(), change.ravel()
            n_kept += 1
        if new_eV > energy_eV:
            reach = min(reach, size) / 2
            continue
        x = x + step
        energy_eV = new_eV
        gradient = new_gradient
        reach = min(1, 2 * reach)
        check(x, farthest)
    raise Rejection(f"its relaxation did not end in {_MOST_STEPS} steps")


def _first_inverse_hessian(
    cell_A: Floats, sites_A: Floats, spacing_A: float, stiffness_eV: float
) -> Callable[[Floats], Floats]:
    """Return the map from a gradient to the step of a network of springs in an isotropic cell."""
    n_atoms = len(sites_A)
    stiffness_eV = max(stiffness_eV, _LEAST_STIFFNESS_EV)
    centres, others, _ = find_pairs(sites_A, cell_A, _SPRING_REACH * spacing_A)
    bonds = np.bincount(centres * n_atoms + others, minlength=n_atoms**2).reshape(n_atoms, -1)
    # The tenth keeps a translation from being free.
    laplacian = 1.1 * np.eye(n_atoms) - bonds * n_atoms / max(len(centres), 1)
    compliance = np.linalg.inv(laplacian) * spacing_A**2 / (_SPRING_STIFFNESS * stiffness_eV)

    mean = np.outer(_IDENTITY, _IDENTITY) / 3
    of_cell = (mean / 3 + (np.eye(9) - mean) / _SHEAR_STIFFNESS) / (n_atoms * stiffness_eV)
    return lambda gradient: np.append(compliance @ gradient[:-3], of_cell @ gradient[-3:].ravel())


def _inverse_hessian_times(
    gradient: Floats, history: Floats, first_guess: Callable[[Floats], Floats]
) -> Floats:
    """The two-loop recursion of L-BFGS. history: (n_steps, 2, n_unknowns), steps and changes of gradient."""
    rest = gradient.copy()
    shares = _first_loop(rest.reshape(-1), history)
    result = first_guess(rest)
    _second_loop(result, history, shares)
    return result.reshape(-1, 3)


@kernel
def _first_loop(gradient: Floats, history: Floats) -> Floats:
    shares = np.empty(len(history))
    for n in range(len(history) - 1, -1, -1):
        shares[n] = _dot(history[n, 0], gradient) / _dot(history[n, 0], history[n, 1])
        for k in range(len(gradient)):
            gradient[k] -= shares[n] * history[n, 1, k]
    return shares


@kernel
def _second_loop(result: Floats, history: Floats, shares: Floats) -> None:
    for n in range(len(history)):
        share = shares[n] - _dot(history[n, 1], result) / _dot(history[n, 0], history[n, 1])
        for k in range(len(result)):
            result[k] += share * history[n, 0, k]


@kernel
def _dot(left: Floats, right: Floats) -> float:
    product = 0.0
    for k in range(len(left)):
        product += left[k] * right[k]
    return product


@kernel
def _longest(vectors: Floats) -> float:
    square = 0.0
    for vector in vectors:
        square = max(square, _dot(vector, vector))
    return float(np.sqrt(square))
