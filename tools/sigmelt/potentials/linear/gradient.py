"""The energy of a fitted linear model with all its forces and its virial, by reverse-mode differentiation.

`kernel.summed_features` gives each feature, which a fit needs. With the coefficients known, one pass back
through the same steps gives every force for about twice the cost of the energy.
"""

import sys
from typing import NamedTuple

import numpy as np

from libsigio.units import Floats, Ints
from sigmelt.numerics.jit import U, kernel
from sigmelt.potentials.neighbours import SkinList

from .basis import Basis
from .kernel import clear, radial_lanes
from .lanes import LANES, add_to, load, spread, store, total
from .program import Program

# As a share of the cutoff. Most relaxations then need one or two searches for neighbours.
_SKIN = 0.15


class Evaluation(NamedTuple):
    energy_eV: float
    forces_eV_per_A: Floats  # (n_atoms, 3)
    # (3, 3): the derivative of the energy with respect to strain, which is ASE's stress times the volume.
    virial_eV: Floats
    features: Floats  # (n_elements, n_features), summed over each element's atoms


class LinearPotential:
    """A basis with its coefficients, shape (n_elements, n_features), for one list of atomic numbers."""

    def __init__(self, basis: Basis, coefficients: Floats, numbers: Ints) -> None:
        kinds = np.searchsorted(basis.elements, numbers)
        self._tables = kinds, np.ascontiguousarray(coefficients), basis.program_for(kinds)
        self._neighbours = SkinList(basis.cutoff_A, _SKIN * basis.cutoff_A, False, sys.maxsize)

    def forget(self) -> None:
        """Make the last digits of what follows independent of the cells before."""
        self._neighbours.forget()

    def __call__(self, cell_A: Floats, positions_A: Floats, slopes: bool = True) -> Evaluation:
        """Return the whole cell's results. Without `slopes`, the forces and the virial are left at zero."""
        near = self._neighbours
        near.update(positions_A, cell_A)
        (slab,) = near.slabs
        pairs = near.points_A, near.owners, slab.homes, slab.offsets, slab.others
        return Evaluation(*_evaluate(*pairs, *self._tables, slopes))


@kernel
def _evaluate(
    points_A: Floats, owners: Ints, homes: Ints, offsets: Ints, others: Ints, kinds: Ints,
    coefficients: Floats, program: Program, slopes: bool,
) -> tuple[float, Floats, Floats, Floats]:  # fmt: skip
    """Take the atoms of one element at a time, an atom in each lane. The pairs are those of a `SkinList`."""
    terms = program.terms
    factors = program.factors
    starts, ends, vectors_A = _within(points_A, owners, homes, offsets, others, program.cutoff_A)
    centres = owners[homes]
    blocks = kinds[ends] * program.block_size
    filled = np.flatnonzero(np.bincount(kinds).repeat(program.block_size))
    registers = np.empty((program.n_registers, LANES))
    adjoints = np.empty_like(registers)
    sums = np.empty(program.first_constant)
    in_use = np.empty(LANES)
    features = np.zeros(coefficients.shape)
    forces = np.zeros((len(kinds), 3))
    virial = np.zeros((3, 3))
    for kind in range(len(coefficients)):
        members = np.flatnonzero(kinds[centres] == kind)
        for first in range(0, len(members), LANES):
            group = members[first : first + LANES]
            clear(registers)
            clear(in_use)
            for lane, centre in enumerate(group):
                in_use[lane] = 1
                _sum_pairs(sums, vectors_A, blocks, starts[centre], starts[centre + 1], program)
                for at in filled:
                    registers[U(at), lane] = sums[U(at)]
            # Every register of a lane without an atom stays zero.
            for n, constant in enumerate(program.constants):
                store(registers, (program.first_constant + n, 0), constant * load(in_use, (0,)))
            for t in range(len(terms)):
                product = load(registers, (terms[t, 1], 0)) * load(registers, (terms[t, 2], 0))
                add_to(registers, (terms[t, 0], 0), factors[t] * product)
            for feature, at in enumerate(program.features):
                features[kind, feature] += total(load(registers, (at, 0)))
            if not slopes:
                continue
            clear(adjoints)
            for feature, at in enumerate(program.features):
                add_to(adjoints, (at, 0), spread(coefficients[kind, feature]))
            for back in range(len(terms)):
                term = U(len(terms) - 1 - back)
                i = terms[term, 1]
                j = terms[term, 2]
                pull = factors[term] * load(adjoints, (terms[term, 0], 0))
                add_to(adjoints, (i, 0), pull * load(registers, (j, 0)))
                # Most terms have a constant there, and would each wait for the last one's sum.
                if not program.first_constant <= j < program.first_constant + len(program.constants):
                    add_to(adjoints, (j, 0), pull * load(registers, (i, 0)))
            for lane, centre in enumerate(group):
                for at in filled:
                    sums[U(at)] = adjoints[U(at), lane]
                pairs = centres[centre], starts[centre], starts[centre + 1]
                _add_slopes(forces, virial, sums, vectors_A, blocks, ends, pairs, program)
    return (features * coefficients).sum(), forces, virial, features


@kernel
def _within(
    points_A: Floats, owners: Ints, homes: Ints, offsets: Ints, others: Ints, cutoff_A: float
) -> tuple[Ints, Ints, Floats]:
    """Return where each centre's pairs start, each one's other atom, and its direction and length (n, 4)."""
    starts = np.zeros(len(homes) + 1, np.int64)
    ends = np.empty(len(others), np.int64)
    vectors_A = np.empty((len(others), 4))
    count = 0
    for centre, home in enumerate(homes):
        for other in others[offsets[centre] : offsets[centre + 1]]:
            square = 0.0
            for axis in range(3):
                vectors_A[U(count), axis] = step = points_A[U(other), axis] - points_A[U(home), axis]
                square += step * step
            vectors_A[U(count), 3] = square
            ends[U(count)] = owners[U(other)]
            count += square < cutoff_A**2
        starts[centre + 1] = count
    for pair in range(count):
        r = np.sqrt(vectors_A[pair, 3])
        store(vectors_A, (pair, 0), load(vectors_A, (pair, 0)) * (1 / r))
    return starts, ends[:count], vectors_A


@kernel
def _sum_pairs(sums: Floats, vectors_A: Floats, blocks: Ints, low: int, high: int, program: Program) -> None:
    """Fill the blocks of one atom, whose pairs are low:high."""
    cubics = program.cubics
    powers = program.powers
    stride = cubics.shape[2] - program.first_coarse
    monomials = np.ones(len(powers))
    clear(sums)
    for pair in range(U(low), U(high)):
        steps = vectors_A[pair, 3] * len(cubics) / program.cutoff_A
        block = blocks[pair]
        for n in range(0, program.first_coarse, LANES):
            add_to(sums, (block + n,), radial_lanes(cubics, steps, n)[0])
        for n in range(program.first_coarse, cubics.shape[2], LANES):
            values = radial_lanes(cubics, steps, n)[0]
            add_to(sums, (block + n,), values)
            for m in range(1, len(powers)):
                monomials[m] = monomial = monomials[U(powers[m, 0])] * vectors_A[pair, U(powers[m, 1])]
                add_to(sums, (block + n + m * stride,), monomial * values)


@kernel
def _add_slopes(
    forces: Floats, virial: Floats, adjoints: Floats, vectors_A: Floats, blocks: Ints, ends: Ints,
    pairs: tuple[int, int, int], program: Program,
) -> None:  # fmt: skip
    """Add the slopes of one atom's energy. pairs: the atom, and where its pairs start and end."""
    atom, low, high = pairs
    cubics = program.cubics
    powers = program.powers
    stride = cubics.shape[2] - program.first_coarse
    steps_per_A = len(cubics) / program.cutoff_A
    # Each monomial's derivatives in x, y and z, and its value.
    monomials = np.zeros((len(powers), 4))
    monomials[0, 3] = 1
    axes = np.eye(4)
    for pair in range(U(low), U(high)):
        r = vectors_A[pair, 3]
        block = blocks[pair]
        for m in range(1, len(powers)):
            earlier = U(powers[m, 0])
            along = U(powers[m, 1])
            product = vectors_A[pair, along] * load(monomials, (earlier, 0))
            store(monomials, (m, 0), product + monomials[earlier, 3] * load(axes, (along, 0)))
        outward = turn_x = turn_y = turn_z = spread(0)
        for n in range(0, program.first_coarse, LANES):
            outward += load(adjoints, (block + n,)) * radial_lanes(cubics, r * steps_per_A, n)[1]
        for n in range(program.first_coarse, cubics.shape[2], LANES):
            plain = in_x = in_y = in_z = spread(0)
            for m in range(len(powers)):
                pull = load(adjoints, (block + n + m * stride,))
                in_x += pull * monomials[m, 0]
                in_y += pull * monomials[m, 1]
                in_z += pull * monomials[m, 2]
                plain += pull * monomials[m, 3]
            values, slopes = radial_lanes(cubics, r * steps_per_A, n)
            outward += plain * slopes
            turn_x += in_x * values
            turn_y += in_y * values
            turn_z += in_z * values
        turn = total(turn_x) / r, total(turn_y) / r, total(turn_z) / r
        unit = vectors_A[pair, 0], vectors_A[pair, 1], vectors_A[pair, 2]
        size = total(outward) * steps_per_A - turn[0] * unit[0] - turn[1] * unit[1] - turn[2] * unit[2]
        for axis in range(3):
            slope = size * unit[axis] + turn[axis]
            forces[U(atom), axis] += slope
            forces[U(ends[pair]), axis] -= slope
            for k in range(3):
                virial[k, axis] += r * unit[k] * slope
