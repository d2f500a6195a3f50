"""From points to the network's edges, and from the edges' gradients to forces, in double precision."""

from typing import NamedTuple

import numpy as np

from libsigio.units import Floats, Ints
from sigmelt.numerics.jit import U, kernel
from sigmelt.numerics.splines import cubic_at, cubic_pieces

from ..engine import push
from ..neighbours import Slab
from .network import Repulsion


class Edges(NamedTuple):
    """One slab's pairs within the cutoff. convolution.py describes `records` and `gradients`."""

    ends: Ints  # (n_centres + 1,)
    points: Ints  # (n_edges,)
    records: Floats
    gradients: Floats


class Screened(NamedTuple):
    """A Repulsion, with cubic pieces for its two functions."""

    strengths: Floats
    inverse_lengths: Floats
    screening: Floats
    envelope: Floats

    @classmethod
    def of(cls, zbl: Repulsion | None) -> Screened | None:
        if zbl is None:
            return None
        return cls(zbl.strengths_eV_A, zbl.inverse_lengths, *map(cubic_pieces, (zbl.screening, zbl.envelope)))


@kernel
def find_edges(
    points: Floats, types: Ints, ranks: Ints, slab: Slab, cutoffs: Floats, intervals: int, edges: Edges
) -> float:
    """Fill `edges`, and return the shortest. `ranks` gives each point's row among the features."""
    count, closest, (ends, near, records, gradients) = U(0), np.inf, edges
    whole, others, squares, steps = records.view(np.int32), slab.others, cutoffs**2, intervals / cutoffs
    for k in range(len(slab.homes)):
        home, first = slab.homes[k], count
        x, y, z, a = points[home, 0], points[home, 1], points[home, 2], U(types[home])
        for pair in range(U(slab.offsets[k]), U(slab.offsets[k + 1])):
            j = near[count] = others[pair]
            r2 = (points[j, 0] - x) ** 2 + (points[j, 1] - y) ** 2 + (points[j, 2] - z) ** 2
            count += U(r2 < squares[a, U(types[j])])
        for edge in range(first, count):
            j = near[edge]
            dx, dy, dz = points[j, 0] - x, points[j, 1] - y, points[j, 2] - z
            r = np.sqrt(dx * dx + dy * dy + dz * dz)
            position, inverse = r * steps[a, U(types[j])], 1 / r
            interval, closest = min(int(position), intervals - 1), min(closest, r)
            records[edge, 0], records[edge, 1], records[edge, 2] = dx * inverse, dy * inverse, dz * inverse
            records[edge, 3], whole[edge, 4], whole[edge, 5] = position - interval, interval, ranks[j]
        ends[k + 1] = count
    gradients[:count] = 0
    return closest


@kernel
def edge_forces(
    types: Ints,
    slab: Slab,
    cutoffs: Floats,
    intervals: int,
    edges: Edges,
    zbl: Screened | None,
    energies: Floats,
) -> Floats:
    """Return the forces on the slab's points, with ZBL's. Add ZBL's energy to that of the slab's centres."""
    forces, low, (ends, near, records, gradients) = np.zeros((slab.high - slab.low, 3)), U(slab.low), edges
    whole, steps, widths = records.view(np.int32), intervals / cutoffs, cutoffs / intervals
    for k in range(len(slab.homes)):
        home, a = slab.homes[k], U(types[slab.homes[k]])
        fx = fy = fz = energy = 0.0
        for edge in range(U(ends[k]), U(ends[k + 1])):
            j, position = near[edge], whole[edge, 4] + np.float64(records[edge, 3])
            b = U(types[j])
            r, by_r = position * widths[a, b], gradients[edge, 3] * steps[a, b]
            inverse = 1 / r
            if zbl is not None:
                finer, per_A = len(zbl.envelope) / intervals, zbl.inverse_lengths[a, b]
                screen, screen_slope = cubic_at(zbl.screening, r * per_A)
                fade, fade_slope = cubic_at(zbl.envelope, position * finer)
                bare = zbl.strengths[a, b] * inverse
                energy += bare * screen * fade
                by_r += bare * fade * (screen_slope * per_A - screen * inverse)
                by_r += bare * screen * fade_slope * finer * steps[a, b]
            x, y, z = records[edge, 0], records[edge, 1], records[edge, 2]
            gx, gy, gz = gradients[edge, 0], gradients[edge, 1], gradients[edge, 2]
            # Only the part across the edge turns its unit vector.
            along = by_r - (gx * x + gy * y + gz * z) * inverse
            px, py, pz = gx * inverse + along * x, gy * inverse + along * y, gz * inverse + along * z
            fx, fy, fz = fx + px, fy + py, fz + pz
            push(forces, j - low, -px, -py, -pz)
        push(forces, U(home) - low, fx, fy, fz)
        energies[k] += energy
    return forces
