"""A frame's features and their derivatives along given motions, in one pass over its atoms."""

import numpy as np

from libsigio.units import Floats, Ints
from sigmelt.potentials.jit import kernel


@kernel
def summed_features(
    centres: Ints, others: Ints, vectors_A: Floats, kinds: Ints, slots: Ints, moves_A: Floats, strains: Floats,
    constants: Floats, radial: Floats, step_A: float, n_coarse: int, channels: Floats, powers: Ints,
    harmonics: Floats, terms: Ints, factors: Floats, n_features: int,
) -> tuple[Floats, Floats]:  # fmt: skip
    """Return the features summed by slot, (n_slots, n_features), and their slopes (..., n_motions).

    An atom's registers are: its pair sums by element, then `constants`, its densities by channel, radial
    function and harmonic, and the rest of `terms`' results. The features are the first and the last of them.
    moves_A: (n_atoms, 3, n_motions). strains: (3, 3, n_motions). The others are described in `Basis`.
    """
    n_motions, n_harmonics, n_fine = strains.shape[2], len(harmonics), radial.shape[1] - n_coarse
    n_pair, n_each = len(channels) * n_fine, n_coarse * n_harmonics
    densities, n_registers = n_pair + len(constants), terms[:, 0].max() + 1
    values, slopes = (
        np.zeros((slots.max() + 1, n_features)),
        np.zeros((slots.max() + 1, n_features, n_motions)),
    )
    z, dz = np.zeros(n_registers), np.zeros((n_registers, n_motions))
    f, df = np.empty(radial.shape[1]), np.empty(radial.shape[1])
    monomials, y = np.zeros(len(powers)), np.empty(n_harmonics)
    d_monomials, dy = np.zeros((len(powers), n_motions)), np.empty((n_harmonics, n_motions))
    unit, turn, dr, term = np.empty(3), np.empty((3, n_motions)), np.empty(n_motions), np.empty(n_motions)
    monomials[0], pair = 1, 0
    for atom in range(len(kinds)):
        z[:], dz[:] = 0, 0
        z[n_pair:densities] = constants
        while pair < len(centres) and centres[pair] == atom:
            other, (vx, vy, vz) = others[pair], (vectors_A[pair, 0], vectors_A[pair, 1], vectors_A[pair, 2])
            pair, r, kind = pair + 1, np.sqrt(vx * vx + vy * vy + vz * vz), kinds[other]
            unit[0], unit[1], unit[2] = vx / r, vy / r, vz / r
            _splines(radial, r / step_A, f, df)
            for m in range(1, len(powers)):
                monomials[m] = monomials[powers[m, 0]] * unit[powers[m, 1]]
            for h in range(n_harmonics):
                total = 0.0
                for m in range(len(powers)):
                    total += harmonics[h, m] * monomials[m]
                y[h] = total
            for n in range(n_fine):
                z[kind * n_fine + n] += f[n_coarse + n]
            for c in range(channels.shape[1]):
                for n in range(n_coarse):
                    weight, row = channels[kind, c] * f[n], z[densities + c * n_each + n * n_harmonics :]
                    for h in range(n_harmonics):
                        row[h] += weight * y[h]
            if not n_motions:
                continue
            dr[:] = 0
            for a in range(3):
                for q in range(n_motions):
                    strained = vx * strains[0, a, q] + vy * strains[1, a, q] + vz * strains[2, a, q]
                    turn[a, q] = moves_A[other, a, q] - moves_A[atom, a, q] + strained
                    dr[q] += unit[a] * turn[a, q]
            for a in range(3):
                for q in range(n_motions):
                    turn[a, q] = (turn[a, q] - unit[a] * dr[q]) / r
            for m in range(1, len(powers)):
                lower, a = powers[m, 0], powers[m, 1]
                for q in range(n_motions):
                    d_monomials[m, q] = d_monomials[lower, q] * unit[a] + monomials[lower] * turn[a, q]
            dy[:] = 0
            for h in range(n_harmonics):
                for m in range(len(powers)):
                    weight = harmonics[h, m]
                    if weight != 0:
                        for q in range(n_motions):
                            dy[h, q] += weight * d_monomials[m, q]
            for n in range(n_fine):
                weight, at = df[n_coarse + n] / step_A, kind * n_fine + n
                for q in range(n_motions):
                    dz[at, q] += weight * dr[q]
            for n in range(n_coarse):
                for h in range(n_harmonics):
                    along, across = df[n] / step_A * y[h], f[n]
                    for q in range(n_motions):
                        term[q] = along * dr[q] + across * dy[h, q]
                    for c in range(channels.shape[1]):
                        weight, at = channels[kind, c], densities + c * n_each + n * n_harmonics + h
                        for q in range(n_motions):
                            dz[at, q] += weight * term[q]
        for t in range(len(terms)):
            at, i, j = terms[t, 0], terms[t, 1], terms[t, 2]
            left, right = factors[t] * z[i], factors[t] * z[j]
            z[at] += left * z[j]
            for q in range(n_motions):
                term[q] = left * dz[j, q] + right * dz[i, q]
            for q in range(n_motions):
                dz[at, q] += term[q]
        slot = slots[atom]
        for feature in range(n_features):
            at = feature if feature <= n_pair else n_registers - n_features + feature
            values[slot, feature] += z[at]
            for q in range(n_motions):
                slopes[slot, feature, q] += dz[at, q]
    return values, slopes


@kernel
def _splines(table: Floats, place: float, values: Floats, slopes: Floats) -> None:
    """Evaluate uniform cubic B-splines, one per column; the slopes are per step of the table."""
    row = min(int(place), len(table) - 4)
    t = place - row
    for n in range(len(values)):
        a, b, c, d = table[row, n], table[row + 1, n], table[row + 2, n], table[row + 3, n]
        linear, square, cube = (c - a) / 2, (a + c) / 2 - b, (d - a) / 6 + (b - c) / 2
        values[n] = (a + 4 * b + c) / 6 + t * (linear + t * (square + t * cube))
        slopes[n] = linear + t * (2 * square + 3 * t * cube)
