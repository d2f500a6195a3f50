"""From points to the network's edges, and from the edges' gradients to forces, in double precision."""

from typing import NamedTuple

import numpy as np

from libsigio.units import Floats, Ints

from ..cubics import cubic_at
from ..jit import kernel
from ..neighbours import Slab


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


@kernel
def find_edges(
    points: Floats, types: Ints, ranks: Ints, slab: Slab, cutoffs: Floats, intervals: int, edges: Edges
) -> float:
    """Fill `edges`, and return the shortest. `ranks` gives each point's row among the features."""
    count, closest, whole = 0, np.inf, edges.records.view(np.int32)
    for k in range(len(slab.homes)):
        home, first = slab.homes[k], count
        x, y, z, own_cutoffs = points[home, 0], points[home, 1], points[home, 2], cutoffs[types[home]]
        for pair in range(slab.offsets[k], slab.offsets[k + 1]):
            j = edges.points[count] = slab.others[pair]
            r2 = (points[j, 0] - x) ** 2 + (points[j, 1] - y) ** 2 + (points[j, 2] - z) ** 2
            count += r2 < own_cutoffs[types[j]] ** 2
        for edge in range(np.uint64(first), np.uint64(count)):
            j = edges.points[edge]
            dx, dy, dz = points[j, 0] - x, points[j, 1] - y, points[j, 2] - z
            r = np.sqrt(dx * dx + dy * dy + dz * dz)
            position = r / own_cutoffs[types[j]] * intervals
            interval, closest = min(int(position), intervals - 1), min(closest, r)
            edges.records[edge, 0], edges.records[edge, 1], edges.records[edge, 2] = dx / r, dy / r, dz / r
            edges.records[edge, 3], whole[edge, 4], whole[edge, 5] = position - interval, interval, ranks[j]
            for n in range(4):
                edges.gradients[edge, n] = 0
        edges.ends[k + 1] = count
    return closest


@kernel
def edge_forces(
    points: Floats,
    types: Ints,
    slab: Slab,
    cutoffs: Floats,
    intervals: int,
    edges: Edges,
    zbl: Screened | None,
    energies: Floats,
) -> Floats:
    """Return the forces on the slab's points, with ZBL's. Add ZBL's energy to that of the slab's centres."""
    forces, low = np.zeros((slab.high - slab.low, 3)), np.uint64(slab.low)
    for k in range(len(slab.homes)):
        home = slab.homes[k]
        x, y, z, a = points[home, 0], points[home, 1], points[home, 2], types[home]
        fx = fy = fz = energy = 0.0
        for edge in range(np.uint64(edges.ends[k]), np.uint64(edges.ends[k + 1])):
            j = edges.points[edge]
            dx, dy, dz, b = points[j, 0] - x, points[j, 1] - y, points[j, 2] - z, types[j]
            r, per_cutoff = np.sqrt(dx * dx + dy * dy + dz * dz), 1 / cutoffs[a, b]
            inverse, by_r = 1 / r, edges.gradients[edge, 3] * intervals * per_cutoff
            if zbl is not None:
                steps, bare = len(zbl.envelope) * per_cutoff, zbl.strengths[a, b] * inverse
                screen, screen_slope = cubic_at(zbl.screening, r * zbl.inverse_lengths[a, b])
                fade, fade_slope = cubic_at(zbl.envelope, r * steps)
                energy += bare * screen * fade
                by_r += bare * (
                    fade * (screen_slope * zbl.inverse_lengths[a, b] - screen * inverse)
                    + screen * fade_slope * steps
                )
            gx, gy, gz = edges.gradients[edge, 0], edges.gradients[edge, 1], edges.gradients[edge, 2]
            # Only the part across the edge turns its unit vector.
            along = by_r - (gx * dx + gy * dy + gz * dz) * inverse * inverse
            px, py, pz = (gx + along * dx) * inverse, (gy + along * dy) * inverse, (gz + along * dz) * inverse
            fx, fy, fz = fx + px, fy + py, fz + pz
            forces[j - low, 0] -= px
            forces[j - low, 1] -= py
            forces[j - low, 2] -= pz
        forces[home - slab.low, 0] += fx
        forces[home - slab.low, 1] += fy
        forces[home - slab.low, 2] += fz
        energies[k] += energy
    return forces
