"""Finding a frame's parent lattice and the site of each atom, from its Bragg peaks.

Peaks outlast a rattle that would defeat a symmetry search. Three of them that have the lengths and angles of
a lattice's reflections give the supercell matrix, and their phases give the origin.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from math import gcd

import numpy as np

from libsigio.structure import MAX_ATOMS
from libsigio.units import Complexes, Floats, Ints

from .parents import LATTICES, Decoration, Lattice

# Principal logarithmic strain at constant volume. From bcc to fcc is 0.23.
MAX_SHEAR = 0.14
# In nearest-neighbour distances. Crystals melt near an RMS of 0.2, and a stacking fault shifts by 0.58.
MAX_RMS_DISPLACEMENT = 0.25
MAX_DISPLACEMENT = 0.5
# From this RMS on, the displacements may be those of another packing: the ω phase has 0.136.
LARGE_RATTLE = 0.12
# A plane that has slipped by this much is a stacking fault. In close packing the slip is 0.58.
_SLIP = 0.4
# It must also be this many times the median slip, which heat alone gives about once in 10⁴ planes.
_SLIP_OVER_MEDIAN = 3
# Closer than these to ideal sites and shape, a cell is ideal: the rest is worth under 0.01 meV/atom.
_IDEAL_DISPLACEMENT_A = 1e-3
_IDEAL_SHEAR = 3e-4
# A peak this high where the lattice has none marks another structure. The ω phase has 2/3.
MAX_FOREIGN_PEAK = 0.6
# No other lattice comes near a frame at this `Mapped.distance`: the nearest two, bcc and hcp, are 0.19 apart.
_UNRIVALLED = 0.08
# The first peaks of all three lattices, sheared or not, in 2π per cube root of the atomic volume.
_SHELL = 0.9, 1.36
_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))


class Rejection(Exception):
    """Why a frame gets no label."""


@dataclass(frozen=True)
class Mapped:
    decoration: Decoration
    displacements_A: Floats  # (n_atoms, 3), from the sites in the frame's own cell; their mean is 0
    volume_A3_per_atom: float
    shear_strain: Floats  # (3, 3): the logarithmic strain at constant volume, in the frame's axes
    c_over_a: float | None

    @cached_property
    def stretches(self) -> Floats:
        """The principal values of `shear_strain`, ascending: shape (3,)."""
        return np.linalg.eigvalsh(self.shear_strain)

    @property
    def a_A(self) -> float:
        """The lattice constant at the frame's own volume and c/a."""
        return self.decoration.lattice.a_A(self.volume_A3_per_atom, self.c_over_a)

    @property
    def spacing_A(self) -> float:
        """The nearest-neighbour distance of the ideal lattice at the frame's volume."""
        return self.decoration.lattice.spacing * float(np.cbrt(self.volume_A3_per_atom))

    @cached_property
    def rms_displacement_A(self) -> float:
        """The root mean square of the atoms' distances from their sites."""
        return float(np.sqrt(np.square(self.displacements_A).sum(1).mean()))

    @property
    def shear(self) -> float:
        """The largest principal logarithmic strain at constant volume."""
        return float(np.abs(self.stretches).max())

    @property
    def is_ideal(self) -> bool:
        """Whether the frame differs from its ideal cell in volume alone. A c/a counts as shear."""
        return self.rms_displacement_A < _IDEAL_DISPLACEMENT_A and self.shear < _IDEAL_SHEAR

    @cached_property
    def distance(self) -> float:
        """How far the frame is from the lattice, in shape and displacement together."""
        return float(np.hypot(np.linalg.norm(self.stretches), self.rms_displacement_A / self.spacing_A))


def map_to_lattice(numbers: Ints, cell_A: Floats, positions_A: Floats, wanted: str | None = None) -> Mapped:
    """Return the frame on its nearest lattice, which must be `wanted` if given, or raise Rejection."""
    if len(numbers) > MAX_ATOMS:
        raise Rejection(f"it has {len(numbers)} atoms, and up to {MAX_ATOMS} are supported")
    reduced_A = reduced_cell_A(cell_A)
    fractional = positions_A @ np.linalg.inv(reduced_A) % 1
    hkl, amplitudes = _peaks(reduced_A, fractional)
    found = []
    faults = []
    for lattice in LATTICES.values():
        for supercell, origin, merit in itertools.islice(_supercells(lattice, reduced_A, hkl, amplitudes), 3):
            try:
                mapped = _assign(lattice, numbers, reduced_A, fractional, supercell, origin)
                _check(mapped, reduced_A, positions_A, hkl, amplitudes)
                found.append(mapped)
            except Rejection as fault:
                faults.append((merit, str(fault)))
            else:
                if mapped.distance < _UNRIVALLED and wanted in (None, lattice.name):
                    return mapped
    if not found:
        merit, likeliest = max(faults, default=(0, ""))
        raise Rejection(
            _vacuum(reduced_A, fractional) or (likeliest if merit > 0.4 else _no_lattice(amplitudes))
        )
    found.sort(key=lambda mapped: mapped.distance)
    close = [mapped for mapped in found if mapped.distance <= 1.2 * found[0].distance + 1e-9]
    names = list(dict.fromkeys(mapped.decoration.lattice.name for mapped in close))
    if wanted and wanted not in names:
        raise Rejection(f"its lattice is {names[0]}, not {wanted}")
    if not wanted and len(names) > 1:
        raise Rejection(f"it lies between {' and '.join(names)}; name the parent with --lattice")
    return next(mapped for mapped in close if wanted in (None, mapped.decoration.lattice.name))


def reduced_cell_A(cell_A: Floats) -> Floats:
    """Return right-handed vectors of the same lattice, short ones if these are very skewed."""
    volume_A3 = np.linalg.det(cell_A)
    if np.linalg.norm(cell_A, axis=1).prod() > 1.5 * abs(volume_A3):
        from ase.geometry import minkowski_reduce

        cell_A = minkowski_reduce(cell_A)[1] @ cell_A
    return np.asarray(cell_A * np.sign(np.linalg.det(cell_A)))


def _peaks(cell_A: Floats, fractional: Floats) -> tuple[Ints, Complexes]:
    """Return the strongest reflections of the first shell, one of each opposite pair, strongest first."""
    cell = cell_A / np.cbrt(np.linalg.det(cell_A) / len(fractional))
    limits = (_SHELL[1] * np.linalg.norm(cell, axis=1)).astype(int)
    # A crystal's shortest vector is near 1, so this is a needle or a sheet of atoms.
    if limits.min() < 1:
        return np.zeros((0, 3), int), np.zeros(0, complex)
    # The longest axis goes last, where it costs least memory.
    axes = np.argsort(limits, kind="stable")
    h, k, m = (
        np.exp(2j * np.pi * np.outer(np.arange(-limits[a], limits[a] + 1), fractional[:, a])) for a in axes
    )
    amplitudes = ((h[:, None] * k) @ m.T).transpose(np.argsort(axes)).ravel() / len(fractional)
    hkl = np.indices(2 * limits + 1).reshape(3, -1).T - limits
    lengths = np.linalg.norm(hkl @ np.linalg.inv(cell).T, axis=1)
    heights = np.abs(amplitudes) * (lengths > _SHELL[0]) * (lengths < _SHELL[1])
    heights[: len(heights) // 2] = 0
    strong = np.flatnonzero(heights > max(0.1, 0.3 * heights.max()))
    strongest = strong[np.argsort(-heights[strong], kind="stable")[:12]]
    return hkl[strongest], amplitudes[strongest]


@cache
def _reference(lattice: Lattice) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the primitive cell at unit volume, and its reflections' inverse, cosines and phases."""
    primitive = lattice.primitive_A(1) / np.cbrt(np.linalg.det(lattice.primitive_A(1)))
    reflections = np.array(lattice.reflections)
    phases = np.angle(np.exp(2j * np.pi * reflections @ lattice.basis.T).sum(1))
    return primitive, np.linalg.inv(reflections), _cosines(reflections @ np.linalg.inv(primitive).T), phases


def _cosines(vectors: Floats) -> Floats:
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(directions @ directions.T)


def _supercells(
    lattice: Lattice, cell_A: Floats, hkl: Ints, amplitudes: Complexes
) -> Iterator[tuple[Ints, Floats, float]]:
    """Yield the likeliest supercell matrices, each with its origin in primitive vectors and its merit.

    The merit is the mean height of the three peaks, less the shear.
    """
    primitive, inverse, cosines, phases = _reference(lattice)
    hkl = np.vstack([hkl, -hkl])
    amplitudes = np.concatenate([amplitudes, amplitudes.conj()])
    found = _cosines(hkl @ np.linalg.inv(cell_A).T)
    ij, ik, jk = (np.abs(found - cosines[pair]) < 0.3 for pair in ((0, 1), (0, 2), (1, 2)))
    triples = np.argwhere(ij[:, :, None] & ik[:, None] & jk)
    if not len(triples):
        return
    matrices = np.rint(inverse @ hkl[triples]).swapaxes(1, 2)
    volumes = np.linalg.det(matrices)
    triples = triples[volumes > 0.5]
    matrices = matrices[volumes > 0.5]
    deformations = np.linalg.solve(matrices @ primitive, cell_A)
    stretches = np.log(np.linalg.eigvalsh(deformations @ deformations.swapaxes(1, 2))) / 2
    stretches -= stretches.mean(1, keepdims=True)
    fitting = np.flatnonzero(np.abs(stretches).max(1) < MAX_SHEAR)
    merit = np.abs(amplitudes[triples]).mean(1) - np.linalg.norm(stretches, axis=1)
    fresh = np.ones(len(matrices), bool)
    for index in fitting[np.argsort(-merit[fitting], kind="stable")]:
        # Most of the triples describe one lattice in other vectors.
        if not fresh[index]:
            continue
        changes = np.linalg.inv(matrices[index]) @ matrices
        fresh &= np.abs(changes - np.rint(changes)).max((1, 2)) > 1e-6
        origin = inverse @ (np.angle(amplitudes[triples[index]]) - phases) / (2 * np.pi)
        yield matrices[index].astype(np.int64), origin, merit[index]


def _assign(
    lattice: Lattice, numbers: Ints, cell_A: Floats, fractional: Floats, supercell: Ints, origin: Floats
) -> Mapped:
    n_atoms = len(numbers)
    n_sites = round(np.linalg.det(supercell)) * len(lattice.sixths)
    if n_atoms != n_sites:
        kind = "vacancies" if n_atoms < n_sites else "interstitials"
        raise Rejection(
            f"it has {n_atoms} atoms on {n_sites} {lattice.name} sites: {kind}, or another structure"
        )
    primitive_A = np.linalg.solve(supercell, cell_A)
    places = fractional @ supercell - origin
    atoms = np.arange(n_atoms)
    # The phases place the origin only roughly in a hot frame; the mean displacement corrects it.
    for _ in range(2):
        relative = places[:, None, None] - lattice.basis[:, None]
        cells = np.floor(relative) + _CORNERS
        offsets = (relative - cells).reshape(n_atoms, -1, 3)
        nearest = np.square(offsets @ primitive_A).sum(2).argmin(1)
        places = places - (drift := offsets[atoms, nearest].mean(0))
    sites = np.column_stack([cells.reshape(n_atoms, -1, 3)[atoms, nearest], nearest // len(_CORNERS)])
    deformation = np.linalg.solve(_reference(lattice)[0], primitive_A)
    squares, axes = np.linalg.eigh(deformation.T @ deformation)
    c_over_a = None
    if lattice.has_c_axis:
        area_A2 = np.linalg.norm(np.cross(*primitive_A[:2]))
        c_over_a = float(np.linalg.det(primitive_A) / area_A2 / np.sqrt(area_A2 / 0.75**0.5))
    return Mapped(
        Decoration(lattice, supercell, sites.astype(np.int64), numbers),
        (offsets[atoms, nearest] - drift) @ primitive_A,
        float(np.linalg.det(cell_A)) / n_atoms,
        axes * (np.log(squares) - np.log(squares).mean()) / 2 @ axes.T,
        c_over_a,
    )


def _check(mapped: Mapped, cell_A: Floats, positions_A: Floats, hkl: Ints, amplitudes: Complexes) -> None:
    name = mapped.decoration.lattice.name
    largest_A = np.linalg.norm(mapped.displacements_A, axis=1).max()
    if not mapped.decoration.is_one_to_one:
        raise Rejection(f"atoms have left their {name} sites: a defect, a liquid or another structure")
    if largest_A > MAX_DISPLACEMENT * mapped.spacing_A:
        raise Rejection(
            f"an atom is {largest_A:.2f} Å from its {name} site, too far to say that it is its own"
        )
    if mapped.rms_displacement_A > MAX_RMS_DISPLACEMENT * mapped.spacing_A:
        raise Rejection(
            f"atoms are {mapped.rms_displacement_A:.2f} Å (RMS) from {name} sites, as in a liquid"
        )
    strong = hkl[np.abs(amplitudes) > MAX_FOREIGN_PEAK] @ np.linalg.inv(mapped.decoration.supercell).T
    if (np.abs(strong - np.rint(strong)) > 1e-6).any():
        raise Rejection(f"it is another structure: it has a strong reflection that {name} lacks")
    # A smaller displacement cannot hold such a slip, even among three planes.
    if largest_A > _SLIP / 3 * mapped.spacing_A and (slip_A := _fault_slip_A(mapped)):
        raise Rejection(f"it has a stacking fault: one of its {name} planes has slipped by {slip_A:.1f} Å")
    if (rattle := mapped.rms_displacement_A / mapped.spacing_A) > LARGE_RATTLE:
        from sigmelt.potentials.neighbours import find_pairs

        # Heat and rattling bring some atoms close. Another packing moves them far and keeps them apart.
        if not len(find_pairs(positions_A, cell_A, (1 - rattle / 2) * mapped.spacing_A).centres):
            raise Rejection(
                f"it is another structure: its atoms are far from {name} sites, yet evenly packed"
            )


@cache
def _slip_planes(lattice: Lattice) -> Ints:
    """Return the Miller indices, in primitive vectors, of the widely spaced planes: shape (n_planes, 3)."""
    hkl = np.array([h for h in itertools.product(range(-2, 3), repeat=3) if h > (0, 0, 0) and gcd(*h) == 1])
    lengths = np.linalg.norm(hkl @ np.linalg.inv(lattice.primitive_A(1)).T, axis=1)
    # This takes in {112} of bcc, and the prismatic planes of hcp.
    return np.asarray(hkl[lengths < 1.9 * lengths.min()])


def _fault_slip_A(mapped: Mapped) -> float:
    """Return how far a lattice plane has slipped on its neighbour, or 0 if none stands out as a fault.

    A tilted cell spreads a fault's slip into a shear and a sawtooth of displacements, each within its limit.
    The step between the mean displacements of neighbouring planes shows it whole, and averages a rattle out.
    """
    decoration = mapped.decoration
    for hkl in _slip_planes(decoration.lattice):
        period = 6 * np.gcd.reduce(decoration.supercell @ hkl)
        planes = decoration.sixths @ hkl % period
        counts = np.bincount(planes)
        if len(filled := np.flatnonzero(counts)) < 3:
            continue
        means_A = (filled[:, None] == planes) @ mapped.displacements_A / counts[filled, None]
        steps_A = means_A - means_A[np.arange(-1, len(filled) - 1)]
        # No step is further from their median than this.
        if np.linalg.norm(np.ptp(steps_A, axis=0)) <= _SLIP * mapped.spacing_A:
            continue
        slips_A = np.linalg.norm(steps_A - np.median(steps_A, axis=0), axis=1)
        if slips_A.max() > max(_SLIP * mapped.spacing_A, _SLIP_OVER_MEDIAN * np.median(slips_A)):
            return float(slips_A.max())
    return 0


def _vacuum(cell_A: Floats, fractional: Floats) -> str | None:
    ordered = np.sort(fractional, axis=0)
    gaps_A = np.diff(ordered, axis=0, append=ordered[:1] + 1).max(0) / np.linalg.norm(
        np.linalg.inv(cell_A), axis=0
    )
    return f"it is a surface or a cluster, with {gaps_A.max():.1f} Å of vacuum" if gaps_A.max() > 5 else None


def _no_lattice(amplitudes: Complexes) -> str:
    if not len(amplitudes) or abs(amplitudes[0]) < 0.6:
        return "it has no Bragg peaks of bcc, fcc or hcp: a liquid, a glass or a complex structure"
    return f"its lattice is not bcc, fcc or hcp, or is sheared by more than {MAX_SHEAR:.0%}"
