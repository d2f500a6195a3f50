"""An EAM's energy, forces and virial for one frame, with their derivatives by the coefficients."""

from dataclasses import dataclass

import numpy as np

from libsigio.labelled import Labelled
from libsigio.units import Floats, Ints
from sigmelt.numerics.jit import kernel
from sigmelt.numerics.splines import compiled_bspline_weights
from sigmelt.potentials.neighbours import find_pairs

from .form import N_DENSITY, N_EMBEDDING, N_PAIR, Form

# After the energy come the virial's xx, xy, xz, yy, yz and zz, and then the forces.
FIRST_FORCE_ROW = 7


@dataclass(frozen=True)
class Sample:
    """A frame with each of its pairs once."""

    frame: Labelled
    types: Ints  # (n_atoms,)
    ends: Ints  # (n_pairs, 2)
    vectors_A: Floats  # (n_pairs, 3)

    @classmethod
    def of(cls, frame: Labelled, types: Ints, cutoff_A: float) -> Sample:
        """Return the frame with its half neighbour list. `types` has each atom's place among the elements."""
        centres, others, vectors_A = find_pairs(frame.positions_A, frame.cell_A, cutoff_A, half=True)
        return cls(frame, types, np.stack([centres, others], 1, dtype=np.int32), vectors_A)


def _geometry(form: Form, sample: Sample) -> tuple[Ints, Ints, Floats, Floats, float]:
    return sample.types, sample.ends, sample.vectors_A, np.log(form.closest_A), float(np.log(form.cutoff_A))


def densities(form: Form, coefficients: Floats, sample: Sample) -> tuple[Floats, Floats]:
    """Return each atom's density, (n_atoms,), and its derivatives, (n_atoms, n_elements × N_DENSITY).

    The derivatives are by the coefficients of the f that the atom receives.
    """
    basis = np.zeros((len(sample.types), form.n_elements * N_DENSITY))
    _sum_density_basis(*_geometry(form, sample), basis)
    own = coefficients[form.density_starts[sample.types, :1] + np.arange(basis.shape[1])]
    return (basis * own).sum(1), basis


def linearise(form: Form, coefficients: Floats, sample: Sample) -> tuple[Floats, Floats]:
    """Return the frame's predicted rows, (n_rows,), and their Jacobian, (n_rows, form.size).

    The rows are the energy and the virial dE/dstrain, in eV per cell, and then the forces in eV/Å.
    """
    density, density_basis = densities(form, coefficients, sample)
    jacobian = np.zeros((FIRST_FORCE_ROW + 3 * len(density), form.size))
    # Each atom's F', and the derivatives of that by its element's own coefficients.
    slopes = np.empty(len(density))
    slope_changes = np.empty((len(density), form.n_own))
    linear = coefficients.copy()
    for element in np.unique(sample.types):
        atoms = sample.types == element
        start = form.own_starts[element]
        basis = form.embedding_basis(element, density[atoms])
        _, slopes[atoms], curvatures = basis @ coefficients[start : start + N_EMBEDDING]
        slope_changes[atoms] = np.hstack([basis[1], curvatures[:, None] * density_basis[atoms]])
        jacobian[0, start : start + form.n_own] = np.append(
            basis[0].sum(0), slopes[atoms] @ density_basis[atoms]
        )
        linear[start + N_EMBEDDING : start + form.n_own] = 0
    starts = form.pair_starts, form.own_starts
    _fill_rows(*_geometry(form, sample), *starts, coefficients, slopes, slope_changes, jacobian)
    # The rows are linear in the coefficients of φ and F.
    return jacobian @ linear, jacobian


@kernel
def _splines(log_r: float, first: float, last: float, count: int, out: Floats) -> int:
    """Fill out[0] and out[1] with four B-splines and their slopes by ln r. Return the first one's number."""
    per_log = count / (last - first)
    place = (log_r - first) * per_log
    interval = min(max(int(place), 0), count - 1)
    values, slopes = compiled_bspline_weights(place - interval)
    for k in range(4):
        out[0, k] = values[k]
        out[1, k] = slopes[k] * per_log
    return interval


@kernel
def _sum_density_basis(
    types: Ints, ends: Ints, vectors: Floats, firsts: Floats, last: float, basis: Floats
) -> None:
    splines = np.empty((2, 4))
    for pair in range(len(ends)):
        i = ends[pair, 0]
        j = ends[pair, 1]
        log_r = np.log(vectors[pair, 0] ** 2 + vectors[pair, 1] ** 2 + vectors[pair, 2] ** 2) / 2
        first = _splines(log_r, firsts[types[i], types[j]], last, N_DENSITY, splines)
        for k in range(min(4, N_DENSITY - first)):
            basis[i, types[j] * N_DENSITY + first + k] += splines[0, k]
            basis[j, types[i] * N_DENSITY + first + k] += splines[0, k]


@kernel
def _fill_rows(
    types: Ints, ends: Ints, vectors: Floats, firsts: Floats, last: float, pair_starts: Ints,
    own_starts: Ints, coefficients: Floats, slopes: Floats, slope_changes: Floats, jacobian: Floats,
) -> None:  # fmt: skip
    splines = np.empty((2, 4))
    pulls = np.empty(slope_changes.shape[1])
    for pair in range(len(ends)):
        i = ends[pair, 0]
        j = ends[pair, 1]
        x = vectors[pair, 0]
        y = vectors[pair, 1]
        z = vectors[pair, 2]
        r2 = x * x + y * y + z * z
        log_r = np.log(r2) / 2
        inner = firsts[types[i], types[j]]
        first = _splines(log_r, inner, last, N_PAIR, splines)
        start = pair_starts[types[i], types[j]] + first
        count = min(4, N_PAIR - first)
        for k in range(count):
            jacobian[0, start + k] += splines[0, k]
            pulls[k] = splines[1, k] / r2
        _add_pair_forces(jacobian, i, j, x, y, z, start, count, pulls)
        first = _splines(log_r, inner, last, N_DENSITY, splines)
        for receiver, giver in ((i, j), (j, i)):
            start = own_starts[types[receiver]]
            offset = N_EMBEDDING + types[giver] * N_DENSITY + first
            count = min(4, N_DENSITY - first)
            pull = 0.0
            for k in range(count):
                pull += coefficients[start + offset + k] * splines[1, k] / r2
            for k in range(len(pulls)):
                pulls[k] = pull * slope_changes[receiver, k]
            for k in range(count):
                pulls[offset + k] += slopes[receiver] * splines[1, k] / r2
            _add_pair_forces(jacobian, i, j, x, y, z, start, len(pulls), pulls)


@kernel
def _add_pair_forces(
    jacobian: Floats, i: int, j: int, x: float, y: float, z: float, start: int, count: int, pulls: Floats
) -> None:
    """Add one pair's terms to the virial and the forces. `pulls` is dE/dr over r, by coefficient.

    The pair's vector from i to j is (x, y, z).
    """
    on_i = FIRST_FORCE_ROW + 3 * i
    on_j = FIRST_FORCE_ROW + 3 * j
    rows = (1, 2, 3, 4, 5, 6, on_i, on_i + 1, on_i + 2, on_j, on_j + 1, on_j + 2)
    factors = (x * x, x * y, x * z, y * y, y * z, z * z, x, y, z, -x, -y, -z)
    for n in range(12):
        row = np.uint64(rows[n])
        factor = factors[n]
        first = np.uint64(start)
        for k in range(np.uint64(count)):
            jacobian[row, first + k] += factor * pulls[k]
