"""A frame's features and their slopes along given motions, in one pass over its atoms.

Every quantity is a row of its value and then its slopes, so that the inner loops are long and plain.
"""

import numpy as np

from libsigio.units import Floats, Ints
from sigmelt.numerics.jit import kernel
from sigmelt.numerics.splines import compiled_bspline_weights


@kernel
def summed_features(
    centres: Ints, others: Ints, vectors_A: Floats, kinds: Ints, slots: Ints, moves_A: Floats,
    strains: Floats, constants: Floats, radial: Floats, step_A: float, n_coarse: int, channels: Floats,
    powers: Ints, harmonics: Floats, terms: Ints, factors: Floats, n_features: int,
) -> Floats:  # fmt: skip
    """Return the features summed by slot: shape (n_slots, n_features, 1 + n_motions).

    An atom's registers are: its pair sums by element, `constants`, its densities by channel, radial function
    and harmonic, and the results of `terms`. The features are the first and the last of them.
    moves_A: (n_atoms, 3, 1 + n_motions). strains: (3, 3, 1 + n_motions). Column 0 of both is zero.
    The other tables are described in `Basis`.
    """
    width = strains.shape[2]
    n_harmonics = harmonics.shape[1] // 4
    n_fine = radial.shape[1] - n_coarse
    n_pair = len(channels) * n_fine
    n_registers = terms[:, 0].max() + 1
    span = n_harmonics * width
    features = np.zeros((slots.max() + 1, n_features, width))
    registers = np.zeros((n_registers, width))
    first = n_pair + len(constants)
    densities = registers[first : first + channels.shape[1] * n_coarse * n_harmonics].reshape(-1, span)
    f = np.empty(radial.shape[1])
    df = np.empty(radial.shape[1])
    unit = np.empty(3)
    monomials = np.ones(len(powers))
    y = np.empty(harmonics.shape[1] if width > 1 else n_harmonics)
    turn = np.zeros((3, width))
    dr = np.zeros(width)
    turned = np.zeros((n_harmonics, width))
    stretched = np.zeros((n_harmonics, width))
    flat_turned = turned.reshape(-1)
    flat_stretched = stretched.reshape(-1)
    pair = 0
    for atom in range(len(kinds)):
        registers[:] = 0
        for n in range(len(constants)):
            registers[n_pair + n, 0] = constants[n]
        while pair < len(centres) and centres[pair] == atom:
            other = others[pair]
            vx = vectors_A[pair, 0]
            vy = vectors_A[pair, 1]
            vz = vectors_A[pair, 2]
            pair = pair + 1
            r = np.sqrt(vx * vx + vy * vy + vz * vz)
            kind = kinds[other]
            unit[0] = vx / r
            unit[1] = vy / r
            unit[2] = vz / r
            row = min(int(r / step_A), len(radial) - 4)
            weights, slopes = compiled_bspline_weights(r / step_A - row)
            for n in range(len(f)):
                a = radial[row, n]
                b = radial[row + 1, n]
                c = radial[row + 2, n]
                d = radial[row + 3, n]
                f[n] = weights[0] * a + weights[1] * b + weights[2] * c + weights[3] * d
                df[n] = (slopes[0] * a + slopes[1] * b + slopes[2] * c + slopes[3] * d) / step_A
            for h in range(len(y)):
                y[h] = harmonics[0, h]
            for m in range(1, len(powers)):
                monomials[m] = value = monomials[powers[m, 0]] * unit[powers[m, 1]]
                for h in range(len(y)):
                    y[h] += harmonics[m, h] * value
            if width > 1:
                for axis in range(3):
                    for q in range(width):
                        strained = (
                            vx * strains[0, axis, q] + vy * strains[1, axis, q] + vz * strains[2, axis, q]
                        )
                        turn[axis, q] = moves_A[other, axis, q] - moves_A[atom, axis, q] + strained
                for q in range(width):
                    dr[q] = unit[0] * turn[0, q] + unit[1] * turn[1, q] + unit[2] * turn[2, q]
                for h in range(n_harmonics):
                    gx = y[n_harmonics + h] / r
                    gy = y[2 * n_harmonics + h] / r
                    gz = y[3 * n_harmonics + h] / r
                    outward = gx * unit[0] + gy * unit[1] + gz * unit[2]
                    value = y[h]
                    for q in range(width):
                        turned[h, q] = gx * turn[0, q] + gy * turn[1, q] + gz * turn[2, q] - outward * dr[q]
                    for q in range(width):
                        stretched[h, q] = value * dr[q]
                for n in range(n_fine):
                    slope = df[n_coarse + n]
                    at = kind * n_fine + n
                    for q in range(width):
                        registers[at, q] += slope * dr[q]
            for h in range(n_harmonics):
                turned[h, 0] = y[h]
            for n in range(n_fine):
                registers[kind * n_fine + n, 0] += f[n_coarse + n]
            for channel in range(channels.shape[1]):
                for n in range(n_coarse):
                    value = channels[kind, channel] * f[n]
                    slope = channels[kind, channel] * df[n]
                    at = channel * n_coarse + n
                    for k in range(span):
                        densities[at, k] += value * flat_turned[k] + slope * flat_stretched[k]
        _run_terms(registers, terms, factors, dr)
        slot = slots[atom]
        for feature in range(n_features):
            at = feature if feature <= n_pair else n_registers - n_features + feature
            for q in range(width):
                features[slot, feature, q] += registers[at, q]
    return features


@kernel
def _run_terms(registers: Floats, terms: Ints, factors: Floats, total: Floats) -> None:
    """Sum each register's products, with the product rule. `total` is scratch, and is left as zeros."""
    total[:] = 0
    for t in range(len(terms)):
        at = terms[t, 0]
        i = terms[t, 1]
        j = terms[t, 2]
        left = factors[t] * registers[i, 0]
        right = factors[t] * registers[j, 0]
        if len(total) == 1:
            registers[at, 0] += left * registers[j, 0]
            continue
        for q in range(len(total)):
            total[q] += left * registers[j, q] + right * registers[i, q]
        if t + 1 == len(terms) or terms[t + 1, 0] != at:
            total[0] /= 2
            for q in range(len(total)):
                registers[at, q] = registers[at, q] + total[q]
                total[q] = 0
