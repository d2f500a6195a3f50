"""Which reader takes a file of frames that is not extended XYZ."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..formats.extxyz import needs_ase
from ..reading.raw_frames import BadFrame, RawFrame
from ..storage.files import display_name, read_chunks
from . import ase, lammps, mlip, pymatgen
from .abinit import output as abinit
from .espresso import output as espresso
from .vasp import outcar, vasprun

_OUTPUTS = {program.claims: program.read for program in (vasprun, outcar, espresso, abinit)}
_DATA_SETS = {
    lammps.claims_dump: lammps.read_dump,
    mlip.claims: mlip.read,
    lammps.claims_data: lammps.read_data,
    pymatgen.claims: pymatgen.read,
}


def is_dft_output(head: str) -> bool:
    """Say whether a file that starts with `head` is the output of a DFT program that we read."""
    return any(claims(head) for claims in _OUTPUTS)


def read_other(
    path: Path, head: str, lines: Iterable[str], is_pipe: bool, elements: Sequence[str]
) -> Iterator[RawFrame | BadFrame] | None:
    """Return the frames of a file that starts with `head`, or None if it can only be XYZ."""
    name = display_name(path)
    for claims, read_output in _OUTPUTS.items():
        if claims(head):
            return read_output(lines if is_pipe else read_chunks(path), path, name)  # type: ignore[no-any-return]
    for claims, read_set in _DATA_SETS.items():
        if claims(head):
            return read_set(lines, name, elements)
    return ase.read(path, name) if not is_pipe and needs_ase(path, head) else None
