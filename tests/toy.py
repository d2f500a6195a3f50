"""A made-up self-energy that is a closed form of the structure, so that a start has a known right answer."""

import numpy as np
from ase import Atoms
from ase.neighborlist import neighbor_list
from msgspec.structs import replace
from scipy.spatial.transform import Rotation
from scipy.special import spherical_jn

from libsigio.archive import write_archive
from libsigio.dmft.orbitals import REAL_HARMONICS, real_harmonics
from libsigio.formats.jsonl import to_line
from libsigio.formats.sigma import Block, Sigma, coefficient_fields, coefficients_eV, full_matrix_components
from libsigio.frames import Frame, format_frame
from libsigio.legendre import matsubara_eV, reconstruct
from libsigio.structure import Structure, frame_axes, structure_hash
from sigmelt.sig.collection import entry_of

BETA = 2.32
OMEGA_EV = matsubara_eV(BETA, 200)
_SHAPE = 0.6 / (1j * OMEGA_EV - 3) + 0.4 / (1j * OMEGA_EV + 2)


def transform(n, n_legendre):
    """Return T_nl as TRIQS defines it, from scipy's Bessel functions."""
    n, order = np.asarray(n)[:, None], np.arange(n_legendre)
    return (-1) ** n * 1j ** (order + 1) * np.sqrt(2 * order + 1) * spherical_jn(order, (n + 0.5) * np.pi)


_T = transform(range(200), 24)
_SERIES = np.linalg.lstsq(np.vstack([_T.real, _T.imag]), np.append(_SHAPE.real, _SHAPE.imag))[0]


def atoms_of(structure):
    return Atoms(structure.symbols, structure.positions, cell=structure.cell, pbc=True)


def structure_of(atoms):
    return Structure.of(atoms.get_chemical_symbols(), atoms.cell[:], atoms.positions)


def disguised(structure, seed):
    """Return the same crystal turned, shifted and reordered."""
    random = np.random.default_rng(seed)
    turn, order = Rotation.random(rng=random).as_matrix(), random.permutation(len(structure.symbols))
    positions = structure.positions[order] + random.normal(size=3)
    return Structure.of([structure.symbols[k] for k in order], structure.cell @ turn, positions @ turn)


def ligand_fields(structure, axes=None, momentum=2):
    """Return Σ_j w(r_j) Y(r_j) Y(r_j)ᵀ for each atom but oxygen."""
    centres, vectors_A = neighbor_list("iD", atoms_of(structure), 3.5)
    lengths_A = np.linalg.norm(vectors_A, axis=1)
    directions = vectors_A / lengths_A[:, None] @ (np.eye(3) if axes is None else axes).T
    values = real_harmonics(momentum, directions)
    values *= (2 * (1 - lengths_A / 3.5) / np.linalg.norm(values, axis=1))[:, None]
    sites = [k for k, symbol in enumerate(structure.symbols) if symbol != "O"]
    return {k: values[centres == k].T @ values[centres == k] for k in sites}


def exact_mu_eV(structure):
    return 70 * structure.volume_A3_per_atom ** (-2 / 3)


def record(structure, id="toy", frame="cartesian", diagonal=False, momentum=2, U_eV=5.0, **fields):
    """Return Σ = 26 + M/2 + (4 + M) (0.6/(iω - 3) + 0.4/(iω + 2)), where M is the ligand field."""
    axes, size = frame_axes(structure, frame), 2 * momentum + 1
    matrices = ligand_fields(structure, axes, momentum)
    maps = np.array(full_matrix_components([size] * len(matrices)))
    table, unit = np.zeros((maps.max(), 25)), np.eye(size)
    for numbers, matrix in zip(maps, matrices.values(), strict=True):
        table[numbers - 1] = np.dstack([26 * unit + matrix / 2, (4 * unit + matrix)[:, :, None] * _SERIES])
    count = size * len(matrices)
    blocks = [
        Block(
            atoms=[atom],
            orbitals=REAL_HARMONICS[momentum],
            components=(np.diag(np.diag(numbers)) if diagonal else numbers).tolist(),
            element=structure.symbols[atom],
            angular_momentum=momentum,
            harmonics=unit.tolist(),
            axes=axes.tolist(),
            U_eV=U_eV,
            J_eV=0.93,
        )
        for atom, numbers in zip(matrices, maps, strict=True)
    ]
    defaults = {
        "code": "edmft",
        "beta_per_eV": BETA,
        "source": f"made-up/{id}",
        "converged": True,
        "mu_eV": exact_mu_eV(structure),
        "double_counting_eV": [25.175] * count,
        **coefficient_fields(table[:count] if diagonal else table, count),
    }
    identity = {"id": str(id), "structure": structure, "structure_hash": structure_hash(structure)}
    return Sigma(**identity, blocks=blocks, orbital_frame=frame, **defaults | fields)


def polarised(plain, shifts_eV, shares):
    """Return a full-matrix record with two spins: each site's up and down Σ move apart by these, each way."""
    size = len(plain.blocks[0].orbitals)
    maps = iter(full_matrix_components([size] * 2 * len(plain.blocks)))
    table = np.zeros((2 * len(coefficients_eV(plain)), 25))
    blocks = []
    for block, shift_eV, share in zip(plain.blocks, shifts_eV, shares, strict=True):
        for spin, sign in (("up", -1), ("down", 1)):
            values = coefficients_eV(plain)[np.array(block.components) - 1]
            values[..., 0] += sign * shift_eV * np.eye(size)
            values[..., 1:] *= 1 + sign * share
            blocks.append(replace(block, spin=spin, components=next(maps)))
            table[np.array(blocks[-1].components) - 1] = values
    counted_eV = 2 * plain.double_counting_eV
    fields = coefficient_fields(table, len(counted_eV))
    return replace(plain, blocks=blocks, spin_polarised=True, double_counting_eV=counted_eV, **fields)


def matrices_eV(found, count=10):
    """Return a record's Σ as (n_blocks, n_orbitals, n_orbitals, count)."""
    table = np.vstack([np.zeros(count), reconstruct(found, matsubara_eV(found.beta_per_eV, count))])
    return table[np.array([block.components for block in found.blocks])]


def frame(structure, id="new", **keys):
    return Frame(structure, str(id), "new.extxyz", keys)


def save(path, items):
    """Write records as an archive or as lines, or structures as frames, according to the name."""
    if path.suffix == ".h5":
        write_archive(path, [entry_of(item) for item in items])
    elif path.suffix == ".jsonl":
        path.write_bytes(b"".join(map(to_line, items)))
    else:
        path.write_text("".join(format_frame(item, {}) for item in items))
    return path
