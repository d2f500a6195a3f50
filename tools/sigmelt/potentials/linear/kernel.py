"""A frame's features and their slopes along given motions, in one pass over its atoms.

Every quantity is a row of its value and then its slopes, which fill the lanes.
"""

from typing import Any

import numpy as np

from libsigio.units import Floats, Ints
from sigmelt.numerics.jit import U, kernel

from .lanes import LANES, add_to, load, spread, store
from .program import Program


@kernel
def clear(array: Floats) -> None:
    """Set a contiguous array to zero. numba's own `fill` takes several times as long."""
    flat = array.reshape(-1)
    for n in range(len(flat)):
        flat[n] = 0


@kernel
def radial_lanes(cubics: Floats, steps: float, first: int) -> tuple[Any, Any]:
    """Return the radial functions from `first` on, and their slopes per step, so many steps from r = 0."""
    row = min(int(steps), len(cubics) - 1)
    t = steps - row
    cube = t * load(cubics, (row, 3, first))
    square = cube + load(cubics, (row, 2, first))
    linear = t * square + load(cubics, (row, 1, first))
    return t * linear + load(cubics, (row, 0, first)), linear + t * (square + cube)


@kernel
def summed_features(
    centres: Ints, others: Ints, vectors_A: Floats, kinds: Ints, slots: Ints, moves_A: Floats,
    strains: Floats, program: Program,
) -> Floats:  # fmt: skip
    """Return the features summed by slot: shape (n_slots, n_features, width).

    moves_A: (n_atoms, 3, width). strains: (3, 3, width). Column 0 of both is zero, and they are padded.
    """
    cubics = program.cubics
    powers = program.powers
    width = strains.shape[2]
    n_functions = cubics.shape[2]
    steps_per_A = len(cubics) / program.cutoff_A
    features = np.zeros((slots.max() + 1, len(program.features), width))
    registers = np.empty((program.n_registers, width))
    is_value = np.zeros(width)
    is_value[0] = 1
    radial = np.empty((2, n_functions))
    unit = np.empty(3)
    turn = np.empty((3, LANES))
    monomials = np.ones(len(powers))
    turned = np.empty((len(powers), LANES))
    pair = 0
    for atom in range(len(kinds)):
        clear(registers)
        for n, constant in enumerate(program.constants):
            registers[program.first_constant + n, 0] = constant
        while pair < len(centres) and centres[pair] == atom:
            other = others[pair]
            vx = vectors_A[pair, 0]
            vy = vectors_A[pair, 1]
            vz = vectors_A[pair, 2]
            pair = pair + 1
            r = np.sqrt(vx * vx + vy * vy + vz * vz)
            block = kinds[other] * program.block_size
            unit[0] = vx / r
            unit[1] = vy / r
            unit[2] = vz / r
            for n in range(0, n_functions, LANES):
                values, slopes = radial_lanes(cubics, r * steps_per_A, n)
                store(radial, (0, n), values)
                store(radial, (1, n), slopes * steps_per_A)
            for m in range(1, len(powers)):
                monomials[m] = monomials[U(powers[m, 0])] * unit[U(powers[m, 1])]
            for q in range(0, width, LANES):
                dr = spread(0)
                for axis in range(3):
                    move = load(moves_A, (other, axis, q)) - load(moves_A, (atom, axis, q))
                    move += vx * load(strains, (0, axis, q)) + vy * load(strains, (1, axis, q))
                    move += vz * load(strains, (2, axis, q))
                    store(turn, (axis, 0), move)
                    dr += unit[axis] * move
                for axis in range(3):
                    store(turn, (axis, 0), (load(turn, (axis, 0)) - unit[axis] * dr) * (1 / r))
                value = load(is_value, (q,))
                store(turned, (0, 0), value)
                for m in range(1, len(powers)):
                    earlier = U(powers[m, 0])
                    along = U(powers[m, 1])
                    product = unit[along] * load(turned, (earlier, 0))
                    store(turned, (m, 0), product + monomials[earlier] * load(turn, (along, 0)))
                for n in range(program.n_fine):
                    add_to(registers, (block + n, q), radial[0, n] * value + radial[1, n] * dr)
                for n in range(program.first_coarse, program.first_coarse + program.n_coarse):
                    size = radial[0, U(n)]
                    stretch = radial[1, U(n)] * dr
                    for m in range(len(powers)):
                        at = block + n + m * (n_functions - program.first_coarse)
                        add_to(registers, (at, q), size * load(turned, (m, 0)) + monomials[m] * stretch)
        _run_terms(registers, program.terms, program.factors, is_value)
        slot = slots[atom]
        for feature, at in enumerate(program.features):
            for q in range(0, width, LANES):
                add_to(features, (slot, feature, q), load(registers, (at, q)))
    return features


@kernel
def _run_terms(registers: Floats, terms: Ints, factors: Floats, is_value: Floats) -> None:
    """Sum each register's products, with the product rule."""
    is_slope = 1 - load(is_value, (0,))
    for t in range(len(terms)):
        at = terms[t, 0]
        i = terms[t, 1]
        j = terms[t, 2]
        left = factors[t] * registers[i, 0]
        right = factors[t] * registers[j, 0]
        add_to(
            registers, (at, 0), left * load(registers, (j, 0)) + right * is_slope * load(registers, (i, 0))
        )
        for q in range(LANES, len(is_value), LANES):
            add_to(registers, (at, q), left * load(registers, (j, q)) + right * load(registers, (i, q)))
