"""WIEN2k's `case.struct` and `case.scf`, in WIEN2k's Cartesian frame: c along z, b in the yz plane."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ase.data import chemical_symbols

from ..errors import InputError
from ..formats.tables import to_float
from ..storage.files import read_text
from ..structure import Structure
from ..units import BOHR_A, RYDBERG_EV, Floats
from .text import Lines, read_input

# Twice the primitive vectors, in units of the cell that the positions are fractions of.
_CENTRED = {
    "F": [[0, 1, 1], [1, 0, 1], [1, 1, 0]],
    "B": [[-1, 1, 1], [1, -1, 1], [1, 1, -1]],
    "CXY": [[1, -1, 0], [1, 1, 0], [0, 0, 2]],
    "CXZ": [[1, 0, -1], [0, 2, 0], [1, 0, 1]],
    "CYZ": [[2, 0, 0], [0, 1, -1], [0, 1, 1]],
}
_SAME_FRACTION = 1e-4


@dataclass(frozen=True)
class Crystal:
    """A struct file. The structure is the primitive cell, with the atoms in the file's order."""

    path: Path
    structure: Structure
    basis_A: Floats  # (3, 3): the rows that the file's positions and operations refer to
    kinds: list[int]  # per atom, which inequivalent atom it is, from 0
    local_axes: Floats  # (n_kinds, 3, 3): rows x, y and z at the first atom of each kind
    operations: Floats  # (n_operations, 3, 4): rotation and translation, acting on fractions

    def rotation(self, atom: int) -> Floats:
        """Return the Cartesian rotation that carries the first atom of its kind onto `atom`.

        Several operations may do so. This is the one that eDMFT's `rotdef` picks.
        """
        first = self.kinds.index(self.kinds[atom])
        if atom == first:
            return np.eye(3)
        operations = self.operations.copy()
        # eDMFT exchanges the identity with the first operation before it searches.
        for index in np.flatnonzero((operations[:, :, :3] == np.eye(3)).all(axis=(1, 2)))[:1]:
            operations[[0, index]] = operations[[index, 0]]
        source, target = self.structure.positions[[first, atom]] @ np.linalg.inv(self.basis_A)
        misses = (operations[:, :, :3] @ source + operations[:, :, 3] - target) @ self.basis_A
        misses = misses @ np.linalg.inv(self.structure.cell)
        for operation in operations[(abs(misses - misses.round()) < _SAME_FRACTION).all(axis=1)]:
            return np.asarray(self.basis_A.T @ operation[:, :3] @ np.linalg.inv(self.basis_A.T))
        cause = f"no symmetry operation maps atom {first + 1} onto atom {atom + 1}, its equivalent"
        raise InputError(self.path, cause, "Use the struct file that WIEN2k's init_lapw completed")


def read_struct(path: Path) -> Crystal:
    """Return the crystal of a `case.struct` file, with each atom's local axes."""
    lines = Lines(read_input(path).split("\n")[1:], path, first_number=2)  # the title may be blank
    symbols = []
    kinds = []
    fractions = []
    local_axes = []
    with lines.expecting("the lattice type and the number of atoms"):
        line = lines.take()
        lattice = line[:3].strip()
        n_kinds = int(line[27:30])
        if lattice not in ("P", "S", "H", "R", *_CENTRED):
            raise ValueError(lattice)
    with lines.expecting("the lattice constants and angles of a cell"):
        lines.take()
        basis_A = _basis(lattice, *_fields(lines.take(), range(0, 60, 10))) * BOHR_A
    for kind in range(n_kinds):
        with lines.expecting("an atom's position, MULT= and its equivalent positions"):
            fractions.append(_fields(lines.take(), (12, 25, 38)))
            multiplicity = int(lines.take()[15:17])
            fractions += [_fields(lines.take(), (12, 25, 38)) for _ in range(multiplicity - 1)]
        with lines.expecting("an atom's name and its whole nuclear charge Z:"):
            charge = to_float(lines.take().rpartition("Z:")[2][:10])
            if charge < 1 or charge != int(charge):
                raise ValueError(charge)
            symbols += [chemical_symbols[int(charge)]] * multiplicity
            kinds += [kind] * multiplicity
        with lines.expecting("a row of LOCAL ROT MATRIX"):
            # The local axes are the columns of the printed matrix.
            local_axes.append(np.transpose([_fields(lines.take(), (20, 30, 40)) for _ in range(3)]))
    with lines.expecting("the symmetry operations"):
        operations = np.zeros((int(lines.take()[:4]) if lines.left else 0, 3, 4))
        for operation in operations:
            for row in operation:
                line = lines.take()
                row[:] = *_fields(line, (0, 2, 4), width=2), to_float(line[6:17])
            lines.take()
    cell_A = np.array(_CENTRED[lattice]) / 2 @ basis_A if lattice in _CENTRED else basis_A
    try:
        structure = Structure.of(symbols, cell_A, np.reshape(fractions, (-1, 3)) @ basis_A)
    except ValueError as error:
        raise InputError(path, f"this is not a crystal: {error}", "Check the struct file") from None
    return Crystal(path, structure, basis_A, kinds, np.array(local_axes), operations)


def _fields(line: str, starts: tuple[int, ...] | range, width: int = 10) -> list[float]:
    return [to_float(line[start : start + width]) for start in starts]


def _basis(lattice: str, a: float, b: float, c: float, *written_degrees: float) -> Floats:
    if min(a, b, c) <= 0:
        raise ValueError("a lattice constant is not positive")
    if lattice == "R":
        x = a / 12**0.5
        return np.array([[x, -b / 2, c / 3], [x, b / 2, c / 3], [-2 * x, 0, c / 3]])
    # WIEN2k reads 0 as a right angle, and ignores the angles that the lattice type fixes.
    written = [angle or 90.0 for angle in written_degrees]
    degrees = {"P": written, "S": written, "H": [90.0, 90.0, 120.0], "CXZ": [90, 90, written[2]]}
    cos_bc, cos_ac, cos_ab = np.cos(np.radians(degrees.get(lattice, [90.0] * 3))).round(15)
    cosines = np.array([[1, cos_ab, cos_ac], [cos_ab, 1, cos_bc], [cos_ac, cos_bc, 1]])
    return np.asarray(np.linalg.cholesky(cosines[::-1, ::-1])[::-1, ::-1] * [[a], [b], [c]])


@dataclass(frozen=True)
class ScfStep:
    """One charge step of `case.scf`. Forces are there only if they are complete."""

    energy_eV: float
    forces_eV_per_A: Floats | None  # (n_atoms, 3)
    forces_note: str | None


def read_last_step(path: Path, crystal: Crystal) -> ScfStep | None:
    """Return the last step that reached its total energy, if any did."""
    for step in reversed(read_text(path).split(":ITE")):
        if energies := re.findall(r"^:ENE .*= *(-?\d+\.\d+) *\n", step, re.M):
            forces = _forces(step, crystal)
            energy_eV = float(energies[-1]) * RYDBERG_EV
            if isinstance(forces, str):
                return ScfStep(energy_eV, None, f"{path.name} {forces}")
            return ScfStep(energy_eV, forces, None)
    return None


def _forces(step: str, crystal: Crystal) -> Floats | str:
    """Return the forces on all atoms, or why there are none."""
    lines = {int(number) - 1: rest for number, rest in re.findall(r"^:FCA(\d+):.*ATOM(.*)", step, re.M)}
    if not lines:
        return "prints no forces in its last step"
    if any("partial" in line for line in lines.values()):
        return "has partial forces only; complete ones need FOR in place of TOT in case.in2"
    per_kind = {kind: re.findall(r"-?\d*\.\d+", line) for kind, line in lines.items() if "total" in line}
    if {kind: len(force) for kind, force in per_kind.items()} != dict.fromkeys(crystal.kinds, 3):
        return f"does not have one total force for each inequivalent atom of {crystal.path.name}"
    # A relaxation moves the atoms after it has printed their forces.
    fractions = crystal.structure.positions @ np.linalg.inv(crystal.basis_A)
    first_atoms = {kind: crystal.kinds.index(kind) for kind in per_kind}
    for number, *printed in re.findall(r"^:POS(\d+):.*?=" + r" *(-?\d\.\d+)" * 3, step, re.M):
        miss = np.array(printed, float) - fractions[first_atoms.get(int(number) - 1, 0)]
        if abs(miss - miss.round()).max() > _SAME_FRACTION:
            return f"has forces for other positions than those in {crystal.path.name}"
    forces = [crystal.rotation(i) @ np.array(per_kind[kind], float) for i, kind in enumerate(crystal.kinds)]
    return np.asarray(np.array(forces) * 1e-3 * RYDBERG_EV / BOHR_A)
