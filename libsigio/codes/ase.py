"""ASE's databases and trajectories, and every other format that only ASE reads."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError
from ..formats.extxyz import in_angstroms
from ..reading.label_keys import label_named
from ..reading.raw_frames import MAX_FRAME_ATOMS, BadFrame, RawFrame, not_periodic
from ..storage.files import read_lines

if TYPE_CHECKING:
    from ase import Atoms

_PER_ATOM = ("forces", "energies", "stresses", "charges", "magmoms")
_KINDS = {"f": "R", "i": "I", "u": "I", "b": "L", "U": "S"}


def read(path: Path, name: str) -> Iterator[RawFrame | BadFrame]:
    """A frame's source has its number, from 1, in place of a line's."""
    try:
        for number, atoms in enumerate(_images(path), 1):
            yield _frame_of(atoms, f"{name}:{number}")
    except InputError:
        raise
    except Exception as error:  # ASE's readers fail with any type
        cause = f"it cannot be read as structures ({type(error).__name__}: {error})"
        raise InputError(name, cause, "Give extended XYZ, or a file that `ase convert` reads") from None


def _images(path: Path) -> Iterator[Atoms]:
    import ase.db
    import ase.io
    from ase.io.formats import filetype

    # Absolute, or a name that begins with `mysql` would be taken for a server's.
    kind = filetype(str(path.absolute()))
    if kind in ("py", "bundletrajectory", "gpw", "postgresql", "mysql"):
        raise ValueError(f"{kind} files can run code or open connections")
    if kind in ("vasp", "vasp-xdatcar"):
        # ASE sets memory aside for the atoms that the header claims.
        words = " ".join(islice(read_lines(path), 5, 7)).split()
        if sum(int(word) for word in words if word.isdecimal()) > MAX_FRAME_ATOMS:
            raise ValueError(f"it claims over {MAX_FRAME_ATOMS:,} atoms")
    if kind == "struct":
        # ASE turns these out of WIEN2k's frame and misreads some rhombohedral cells.
        from .registry import load_code

        if found := load_code("edmft").read_setup(path).structure:
            yield ase.Atoms(found.symbols, found.positions, cell=found.cell, pbc=True)
    elif kind == "db" or (kind == "json" and path.suffix == ".json"):
        for row in ase.db.connect(str(path.absolute()), kind, use_lock_file=False).select():
            atoms = row.toatoms()
            atoms.info = {**row.data, **row.key_value_pairs}
            yield atoms
    else:
        yield from ase.io.iread(path, ":", kind, do_not_split_by_at_sign=True)


def _frame_of(atoms: Atoms, source: str) -> RawFrame | BadFrame:
    frame = RawFrame(source, atoms.get_chemical_symbols(), atoms.cell.array, atoms.positions)
    results = getattr(atoms.calc, "results", {})
    for key, values in atoms.arrays.items():
        if key not in ("numbers", "positions"):
            add_column(frame, key, values)
    for key, value in [*atoms.info.items(), *results.items()]:
        is_per_atom = key in _PER_ATOM or label_named(key) == "forces"
        if value is not None and not (is_per_atom and add_column(frame, key, value)):
            frame.pairs.append((key, value_text(value)))
    if not atoms.pbc.all():
        return not_periodic(source, frame.pairs)
    if "forces" in results:
        _mark_fixed(frame, atoms, results["forces"])
    return in_angstroms(frame)


def _mark_fixed(frame: RawFrame, atoms: Atoms, forces: np.ndarray) -> None:
    """Forces that were stored from `get_forces` are zero where the atoms are fixed."""
    from ase.constraints import FixAtoms, FixCartesian

    moves = np.ones(forces.shape)
    for constraint in atoms.constraints:
        if isinstance(constraint, FixAtoms | FixCartesian):
            constraint.adjust_forces(atoms, moves)
    if not (moves.all() or forces[moves == 0].any()):
        add_column(frame, "move_mask", moves > 0)


def add_column(frame: RawFrame, key: str, values: Any) -> bool:
    """Return False, and add nothing, unless `values` has one row of words or numbers for each atom."""
    try:
        array = np.asarray(values)
    except ValueError:
        return False
    if array.shape[:1] != (len(frame.symbols),) or not array.size or array.dtype.kind not in _KINDS:
        return False
    rows = array.reshape(len(array), -1)
    kind = _KINDS[array.dtype.kind]
    entry = f"{re.sub(r'[\s:]', '_', key)}:{kind}:{rows.shape[1]}"
    if kind == "R":
        frame.columns[entry] = rows
    else:
        frame.columns[entry] = [
            ["_".join(value_text(x).split()) or "_" for x in row] for row in rows.tolist()
        ]
    return True


def value_text(value: Any) -> str:
    """Return a value as ASE writes it in a comment line."""
    if isinstance(value, bool | np.bool):
        return "T" if value else "F"
    if isinstance(value, np.ndarray | list | tuple):
        with suppress(ValueError):
            if (array := np.ravel(value)).dtype.kind in "fiub":
                return " ".join(map(value_text, array.tolist()))
    if isinstance(value, np.ndarray | list | tuple | dict):
        return "_JSON " + json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
    return str(value)
