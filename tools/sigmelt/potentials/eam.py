"""The embedded-atom engine, in double precision."""

import numpy as np

from libsigio.cli import say
from libsigio.units import Floats, Ints

from .cubics import cubic_at, cubic_pieces
from .eam_table import EamTable
from .engine import Engine
from .jit import aligned, in_threads, kernel
from .neighbours import SkinList, Slab

SKIN_A = 0.7
_ATOMS_PER_THREAD = 400


class EamCalculator(Engine):
    """Gives what LAMMPS gives for the same table."""

    def __init__(self, table: EamTable, skin_A: float = SKIN_A) -> None:
        super().__init__(table.elements, SkinList(table.cutoff_A, skin_A, True, _ATOMS_PER_THREAD))
        self.table, self._warned = table, False
        self._embedding = cubic_pieces(table.embedding_eV)
        # For centre a and neighbour b, r φ and the density that a receives share one cache line.
        radial = np.stack([table.r_times_pair_eV_A, table.density.swapaxes(0, 1)])
        self._radial = aligned(np.concatenate(cubic_pieces(radial), axis=-1))
        self._scratch: dict[int, tuple[Ints, Floats]] = {}

    def prepare(self, types: Ints) -> None:
        self._point_types = types
        for slab in self.neighbours.slabs:
            if slab.number not in self._scratch or len(self._scratch[slab.number][0]) <= len(slab.others):
                room = len(slab.others) * 9 // 8 + 1
                self._scratch[slab.number] = np.empty(room, np.uint32), np.empty((3, room))

    def evaluate(self) -> tuple[Floats, list[Floats], float]:
        pairs, table = self.neighbours, self.table
        energies_eV, densities, shares_eV = np.zeros((3, len(pairs.homes)))

        def first_pass(slab: Slab) -> tuple[Floats, Ints, float]:
            tables = self._radial, 1 / table.distance_step_A, table.cutoff_A
            return _pair_terms(pairs.points_A, self._point_types, slab, *tables, *self._scratch[slab.number])

        def second_pass(slab: Slab) -> Floats:
            return _forces(pairs.points_A, slopes, slab, found[slab.number][1], *self._scratch[slab.number])

        found = in_threads(first_pass, pairs.slabs)
        for slab, (sums, _, _) in zip(pairs.slabs, found, strict=True):
            _add_to_atoms(sums, pairs.owners[slab.low : slab.high], densities, shares_eV)
        slopes = _embed(
            self._embedding, 1 / table.density_step, self._point_types, pairs.homes, pairs.owners, densities,
            shares_eV, energies_eV,
        )  # fmt: skip
        if not self._warned and densities.max() > table.density_step * table.embedding_eV.shape[1]:
            say(
                "warning: an atom's density is beyond the EAM table; its energy is extrapolated, as in LAMMPS"
            )
            self._warned = True
        return energies_eV, in_threads(second_pass, pairs.slabs), min(closest for _, _, closest in found)


@kernel
def _pair_terms(
    points: Floats, types: Ints, slab: Slab, radial: Floats, per_A: float, cutoff: float, near: Ints,
    slopes: Floats,
) -> tuple[Floats, Ints, float]:  # fmt: skip
    """Sum the density and pair energy at each point, and keep what the forces need of each pair.

    slopes[:, pair] is d/dr over r of φ, of the centre's density and of the neighbour's.
    """
    sums, ends = np.zeros((slab.high - slab.low, 2)), np.zeros(len(slab.homes) + 1, np.uint64)
    most = 1
    for k in range(len(slab.homes)):
        most = max(most, slab.offsets[k + 1] - slab.offsets[k] + 1)
    squares, inverses, fractions = np.empty(most), np.empty(most), np.empty(most)
    rows, last_row, low = np.empty(most, np.int32), radial.shape[2] - 1.0, np.uint64(slab.low)
    others, one, largest_inverse = slab.others, np.uint64(1), 0.0
    for k in range(len(slab.homes)):
        home, start, count = slab.homes[k], ends[k], np.uint64(0)
        x, y, z, a = points[home, 0], points[home, 1], points[home, 2], np.uint32(types[home])
        # Three short loops run faster than one long one: this has no branch, and the next is vectorised.
        for pair in range(np.uint64(slab.offsets[k]), np.uint64(slab.offsets[k + 1])):
            j = others[pair]
            r2 = (points[j, 0] - x) ** 2 + (points[j, 1] - y) ** 2 + (points[j, 2] - z) ** 2
            near[start + count], squares[count] = j, r2
            count += np.uint64(r2 < cutoff * cutoff)
        for n in range(count):
            r = np.sqrt(squares[n])
            rows[n] = np.int32(min(r * per_A, last_row))
            inverses[n], fractions[n] = 1 / r, min(r * per_A - rows[n], 1.0)
        density = energy = 0.0
        for n in range(count):
            j, row, t, inverse = near[start + n], np.uint32(rows[n]), fractions[n], inverses[n]
            b, scale = np.uint32(types[j]), per_A * inverse
            r_pair, r_pair_slope = _cubic(radial, a, b, row, 0, t)
            received, received_slope = _cubic(radial, a, b, row, 4, t)
            given, given_slope = (received, received_slope) if a == b else _cubic(radial, b, a, row, 4, t)
            pair_energy = r_pair * inverse
            density, energy = density + received, energy + pair_energy
            sums[j - low, 0] += given
            sums[j - low, 1] += pair_energy
            slopes[0, start + n] = (r_pair_slope * scale - pair_energy * inverse) * inverse
            slopes[1, start + n], slopes[2, start + n] = received_slope * scale, given_slope * scale
            largest_inverse = max(largest_inverse, inverse)
        sums[home - slab.low, 0] += density
        sums[home - slab.low, 1] += energy
        ends[k + one] = start + count
    return sums, ends, 1 / largest_inverse


@kernel
def _cubic(radial: Floats, a: int, b: int, row: int, at: int, t: float) -> tuple[float, float]:
    cubed = t * radial[a, b, row, at + 3]
    inner = cubed + radial[a, b, row, at + 2]
    outer = t * inner + radial[a, b, row, at + 1]
    return t * outer + radial[a, b, row, at], outer + t * (inner + cubed)


@kernel
def _add_to_atoms(sums: Floats, owners: Ints, densities: Floats, pair_energies: Floats) -> None:
    for point in range(len(owners)):
        densities[owners[point]] += sums[point, 0]
        pair_energies[owners[point]] += sums[point, 1]


@kernel
def _embed(
    embedding: Floats, per_density: float, types: Ints, homes: Ints, owners: Ints, densities: Floats,
    pair_energies: Floats, energies: Floats,
) -> Floats:  # fmt: skip
    """Fill in the energies, and return dF/d(density) at every point."""
    of_atoms, of_points = np.empty(len(homes)), np.empty(len(owners))
    for k in range(len(homes)):
        atom = owners[homes[k]]
        energy, slope = cubic_at(embedding[types[homes[k]]], densities[atom] * per_density)
        energies[k], of_atoms[atom] = energy + pair_energies[atom] / 2, slope * per_density
    for point in range(len(owners)):
        of_points[point] = of_atoms[owners[point]]
    return of_points


@kernel
def _forces(
    points: Floats, embedding_slopes: Floats, slab: Slab, ends: Ints, near: Ints, slopes: Floats
) -> Floats:
    forces, low = np.zeros((slab.high - slab.low, 3)), np.uint64(slab.low)
    for k in range(len(slab.homes)):
        home = slab.homes[k]
        x, y, z, own = points[home, 0], points[home, 1], points[home, 2], embedding_slopes[home]
        fx = fy = fz = 0.0
        for pair in range(ends[k], ends[k + 1]):
            j = near[pair]
            pull = slopes[0, pair] + own * slopes[1, pair] + embedding_slopes[j] * slopes[2, pair]
            dx, dy, dz = pull * (points[j, 0] - x), pull * (points[j, 1] - y), pull * (points[j, 2] - z)
            fx, fy, fz = fx + dx, fy + dy, fz + dz
            forces[j - low, 0] -= dx
            forces[j - low, 1] -= dy
            forces[j - low, 2] -= dz
        forces[home - slab.low, 0] += fx
        forces[home - slab.low, 1] += fy
        forces[home - slab.low, 2] += fz
    return forces
