"""From points to the network's edges, and from the edges' gradients to forces, in double precision."""

from typing import NamedTuple

import numpy as np

from libsigio.units import Floats, Ints
from sigmelt.numerics.jit import U, kernel
from sigmelt.numerics.splines import cubic_pieces, cubic_within, cubics_at

from ..engine import add_force
from ..neighbours import Slab
from .convolution import GRADIENT_SIZE
from .network import Repulsion
from .vectors import MOST_LANES

# They keep the repulsion within a millionth, down to atoms that overlap.
_REPULSION_PIECES = 1024


class Edges(NamedTuple):
    """One slab's pairs within the cutoff. convolution.py describes `records` and `gradients`."""

    ends: Ints  # (n_centres + 1,)
    points: Ints  # (n_edges,)
    records: Floats
    gradients: Floats


class Screened(NamedTuple):
    """The ZBL repulsion, with cubic pieces for its screening function and its envelope."""

    strengths: Floats
    inverse_lengths: Floats
    screening: Floats
    envelope: Floats

    @classmethod
    def of(cls, zbl: Repulsion | None) -> Screened | None:
        """Return the tables for `zbl`, or None for a model without it."""
        if zbl is None:
            return None
        return cls(zbl.strengths_eV_A, zbl.inverse_lengths, *map(cubic_pieces, (zbl.screening, zbl.envelope)))


@kernel
def find_edges(
    points: Floats, types: Ints, ranks: Ints, slab: Slab, cutoffs: Floats, intervals: int, edges: Edges
) -> float:
    """Fill `edges`, and return the shortest. `ranks` gives each point's row among the features."""
    count = U(0)
    closest = np.inf
    ends, near, records, _ = edges
    whole = records.view(np.int32)
    others = slab.others
    squares = cutoffs**2
    # Most models have one cutoff, which spares each pair two loads.
    usual = squares.max()
    differ = squares.min() < usual
    steps = intervals / cutoffs
    for k in range(len(slab.homes)):
        home = slab.homes[k]
        first = count
        x = points[home, 0]
        y = points[home, 1]
        z = points[home, 2]
        a = U(types[home])
        for pair in range(U(slab.offsets[k]), U(slab.offsets[k + 1])):
            j = near[count] = others[pair]
            r2 = (points[j, 0] - x) ** 2 + (points[j, 1] - y) ** 2 + (points[j, 2] - z) ** 2
            count += U(r2 < (squares[a, U(types[j])] if differ else usual))
        for edge in range(first, count):
            j = near[edge]
            dx = points[j, 0] - x
            dy = points[j, 1] - y
            dz = points[j, 2] - z
            r = np.sqrt(dx * dx + dy * dy + dz * dz)
            position = r * steps[a, U(types[j])]
            inverse = 1 / r
            interval = min(int(position), intervals - 1)
            closest = min(closest, r)
            records[edge, 0] = dx * inverse
            records[edge, 1] = dy * inverse
            records[edge, 2] = dz * inverse
            records[edge, 3] = position - interval
            whole[edge, 4] = interval
            whole[edge, 5] = ranks[j]
        ends[k + 1] = count
    # Vectors of edges reach past the last, where overlapping atoms may once have left NaN.
    records[count : count + U(MOST_LANES)] = 0
    return closest


def repulsion_tables(zbl: Screened, cutoffs_A: Floats, kinds: Ints) -> tuple[Ints, Floats]:
    """Return each type's place among `kinds`, and for each pair of those its ZBL energy times r / cutoff.

    That is in eV, as cubic pieces up to the cutoff: (n_kinds, n_kinds, n_pieces, 4).
    """
    pairs = np.ix_(kinds, kinds)
    grid = np.linspace(0, 1, _REPULSION_PIECES + 1)
    screen, _ = cubics_at(zbl.screening, np.outer((zbl.inverse_lengths * cutoffs_A)[pairs], grid))
    fade, _ = cubics_at(zbl.envelope, np.outer(len(zbl.envelope), grid))
    pieces = cubic_pieces((zbl.strengths / cutoffs_A)[pairs].reshape(-1, 1) * screen * fade)
    return np.searchsorted(kinds, range(len(cutoffs_A))), pieces.reshape(len(kinds), len(kinds), -1, 4)


@kernel
def add_repulsion(
    types: Ints, slab: Slab, intervals: int, edges: Edges, places: Ints, pieces: Floats, energies: Floats
) -> None:
    """Add ZBL's slopes to the edges' gradients, and its energy to that of the slab's centres."""
    ends, near, records, gradients = edges
    whole = records.view(np.int32)
    steps = pieces.shape[2] / intervals
    for k in range(len(slab.homes)):
        of_centre = pieces[places[types[slab.homes[k]]]]
        energy = 0.0
        for edge in range(U(ends[k]), U(ends[k + 1])):
            position = whole[edge, 4] + np.float64(records[edge, 3])
            value, slope = cubic_within(of_centre[U(places[U(types[near[edge]])])], position * steps)
            inverse = 1 / position
            energy += value * inverse
            gradients[edge, 3] += (slope * steps - value * inverse) * inverse * intervals
        energies[k] += energy * intervals


@kernel
def edge_forces(types: Ints, slab: Slab, cutoffs: Floats, intervals: int, edges: Edges) -> Floats:
    """Return the forces on the slab's points. Leave the gradients at zero, for the next step to add to."""
    forces = np.zeros((slab.high - slab.low, 3))
    low = U(slab.low)
    ends, near, records, gradients = edges
    whole = records.view(np.int32)
    steps = intervals / cutoffs
    for k in range(len(slab.homes)):
        home = slab.homes[k]
        a = U(types[home])
        fx = fy = fz = 0.0
        for edge in range(U(ends[k]), U(ends[k + 1])):
            j = near[edge]
            per_A = steps[a, U(types[j])]
            by_r = gradients[edge, 3] * per_A
            inverse = per_A / (whole[edge, 4] + np.float64(records[edge, 3]))
            x = records[edge, 0]
            y = records[edge, 1]
            z = records[edge, 2]
            gx = gradients[edge, 0]
            gy = gradients[edge, 1]
            gz = gradients[edge, 2]
            for n in range(GRADIENT_SIZE):
                gradients[edge, n] = 0
            # Only the part across the edge turns its unit vector.
            along = by_r - (gx * x + gy * y + gz * z) * inverse
            px = gx * inverse + along * x
            py = gy * inverse + along * y
            pz = gz * inverse + along * z
            fx += px
            fy += py
            fz += pz
            add_force(forces, j - low, -px, -py, -pz)
        add_force(forces, U(home) - low, fx, fy, fz)
    return forces
