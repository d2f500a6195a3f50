"""The embedded-atom engine, in double precision."""

import numpy as np

from libsigio.cli import say
from libsigio.units import Floats, Ints
from sigmelt.numerics.jit import U, aligned, in_threads, kernel, prefetch
from sigmelt.numerics.splines import compiled_cubic, cubic_at, cubic_pieces

from .eam_table import EamTable
from .engine import Engine, add_force
from .neighbours import CONTACT_A, SkinList, Slab

SKIN_A = 1.0
_ATOMS_PER_THREAD = 400


class EamCalculator(Engine):
    """An ASE calculator that gives what LAMMPS's pair_style eam, eam/alloy or eam/fs gives for a table."""

    def __init__(self, table: EamTable, skin_A: float = SKIN_A) -> None:
        super().__init__(table.elements, SkinList(table.cutoff_A, skin_A, True, _ATOMS_PER_THREAD))
        self.table = table
        self._warned = False
        self._embedding = cubic_pieces(table.embedding_eV)
        # For centre a and neighbour b, r φ and the density that a receives share one cache line.
        radial = np.stack([table.r_times_pair_eV_A, table.density.swapaxes(0, 1)])
        self._radial = aligned(np.concatenate(cubic_pieces(radial), axis=-1))
        self._scratch: dict[int, tuple[Ints, Floats]] = {}

    def prepare(self, types: Ints) -> None:
        """Choose the tables for these types, and make room for the new list's pairs."""
        self._point_types = types
        only = slice(types[0], types[0] + 1)
        # numba compiles simpler kernels for None.
        self._mixed = None if types.min() == types.max() else types
        self._pieces = self._radial[only, only] if self._mixed is None else self._radial
        for slab in self.neighbours.slabs:
            if slab.number not in self._scratch or len(self._scratch[slab.number][0]) <= len(slab.others):
                room = len(slab.others) * 9 // 8 + 1
                self._scratch[slab.number] = np.empty(room, np.uint32), np.empty((3, room))

    def evaluate(self) -> tuple[Floats, list[Floats], bool]:
        """Return what `Engine.evaluate` asks: the densities are summed first, and the forces follow."""
        pairs = self.neighbours
        table = self.table
        energies_eV, densities, shares_eV = np.zeros((3, len(pairs.homes)))

        def first_pass(slab: Slab) -> tuple[Floats, Ints, bool]:
            tables = self._pieces, 1 / table.distance_step_A, table.cutoff_A
            return _pair_terms(pairs.points_A, self._mixed, slab, *tables, *self._scratch[slab.number])

        def second_pass(slab: Slab) -> Floats:
            ends = found[slab.number][1]
            return _forces(pairs.points_A, self._mixed, slopes, slab, ends, *self._scratch[slab.number])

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
        return energies_eV, in_threads(second_pass, pairs.slabs), any(touching for _, _, touching in found)


@kernel
def _pair_terms(
    points: Floats,
    types: Ints | None,
    slab: Slab,
    radial: Floats,
    per_A: float,
    cutoff: float,
    near: Ints,
    slopes: Floats,
) -> tuple[Floats, Ints, bool]:
    """Sum the density and pair energy at each point, and keep what the forces need of each pair.

    A pair's slopes are d/dr over r of φ, of the centre's density and, with `types`, of the neighbour's.
    """
    sums = np.zeros((slab.high - slab.low, 2))
    ends = np.zeros(len(slab.homes) + 1, np.uint64)
    flat_sums = sums.ravel()
    flat_points = points.ravel()
    pieces = radial.ravel()
    most = 1
    for k in range(len(slab.homes)):
        most = max(most, slab.offsets[k + 1] - slab.offsets[k] + 32)
    squares = np.ones(most)
    inverses = np.empty(most)
    fractions = np.empty(most)
    rows = np.zeros(most, np.int32)
    others = slab.others
    low = U(slab.low)
    touching = 0
    n_types = U(radial.shape[0])
    n_rows = U(radial.shape[2])
    for k in range(len(slab.homes)):
        home = slab.homes[k]
        start = ends[k]
        count = U(0)
        x = points[home, 0]
        y = points[home, 1]
        z = points[home, 2]
        # Three short loops run faster than one long one: this has no branch, and the next is vectorised.
        for pair in range(U(slab.offsets[k]), U(slab.offsets[k + 1])):
            at = others[pair] * U(3)
            r2 = (
                (flat_points[at] - x) ** 2
                + (flat_points[at + U(1)] - y) ** 2
                + (flat_points[at + U(2)] - z) ** 2
            )
            near[start + count] = others[pair]
            squares[count] = r2
            count += U(r2 < cutoff * cutoff)
        # In whole vectors, because a remainder would run one at a time. What lies past `count` is harmless.
        for n in range((count + U(15)) & ~U(15)):
            r = np.sqrt(squares[n])
            rows[n] = np.int32(min(r * per_A, n_rows - 1.0))
            inverses[n] = 1 / r
            fractions[n] = min(r * per_A - rows[n], 1.0)
            touching += r < CONTACT_A
        density = energy = 0.0
        for n in range(count):
            j = near[start + n]
            row = U(rows[n])
            t = fractions[n]
            inverse = inverses[n]
            at = row * U(8)
            if types is not None:
                a = U(types[home])
                b = U(types[j])
                at += (a * n_types + b) * n_rows * U(8)
            # A table of the usual size does not fit the processor's nearer caches.
            prefetch(pieces, at + (U(rows[n + U(12)]) - row) * U(8))
            r_pair, r_pair_slope = _cubic(pieces, at, t)
            received, received_slope = _cubic(pieces, at + U(4), t)
            pair_energy = r_pair * inverse
            given = received
            scale = per_A * inverse
            if types is not None:
                given, given_slope = _cubic(pieces, ((b * n_types + a) * n_rows + row) * U(8) + U(4), t)
                slopes[2, start + n] = given_slope * scale
            density += received
            energy += pair_energy
            at = (j - low) * U(2)
            flat_sums[at] += given
            flat_sums[at + U(1)] += pair_energy
            slopes[0, start + n] = (r_pair_slope * scale - pair_energy * inverse) * inverse
            slopes[1, start + n] = received_slope * scale
        sums[home - slab.low, 0] += density
        sums[home - slab.low, 1] += energy
        ends[k + 1] = start + count
    return sums, ends, touching > 0


@kernel
def _cubic(pieces: Floats, at: U, t: float) -> tuple[float, float]:
    return compiled_cubic(pieces[at], pieces[at + U(1)], pieces[at + U(2)], pieces[at + U(3)], t)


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
    of_atoms = np.empty(len(homes))
    of_points = np.empty(len(owners))
    for k in range(len(homes)):
        atom = owners[homes[k]]
        energy, slope = cubic_at(embedding[types[homes[k]]], densities[atom] * per_density)
        energies[k] = energy + pair_energies[atom] / 2
        of_atoms[atom] = slope * per_density
    for point in range(len(owners)):
        of_points[point] = of_atoms[owners[point]]
    return of_points


@kernel
def _forces(
    points: Floats,
    types: Ints | None,
    embedding_slopes: Floats,
    slab: Slab,
    ends: Ints,
    near: Ints,
    slopes: Floats,
) -> Floats:
    forces = np.zeros((slab.high - slab.low, 3))
    low = np.uint64(slab.low)
    for k in range(len(slab.homes)):
        home = slab.homes[k]
        x = points[home, 0]
        y = points[home, 1]
        z = points[home, 2]
        own = embedding_slopes[home]
        fx = fy = fz = 0.0
        for pair in range(ends[k], ends[k + 1]):
            j = near[pair]
            pull = (
                slopes[0, pair]
                + own * slopes[1, pair]
                + embedding_slopes[j] * slopes[1 if types is None else 2, pair]
            )
            dx = pull * (points[j, 0] - x)
            dy = pull * (points[j, 1] - y)
            dz = pull * (points[j, 2] - z)
            fx += dx
            fy += dy
            fz += dz
            add_force(forces, j - low, -dx, -dy, -dz)
        add_force(forces, U(home) - low, fx, fy, fz)
    return forces
