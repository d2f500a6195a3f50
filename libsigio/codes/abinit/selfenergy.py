"""The `Self-omega` file: one atom's and spin's full matrix, in hartree."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...formats.tables import parse_table
from ...units import HARTREE_EV, Complexes, Floats
from ..text import read_sigma_text
from .support import LATER, LATER_HEADER

HEADER = re.compile(r"^ *####((?: +[^\s#]+){6}) *$", re.MULTILINE)


@dataclass(frozen=True)
class SelfFile:
    n_atoms: int  # of the whole cell
    n_spins: int
    mu_eV: float
    omega_eV: Floats
    sigma_eV: Complexes  # (n_orbitals, n_orbitals, n_frequencies)
    double_counting_eV: Floats  # (n_orbitals,)


def read_self_file(path: Path) -> SelfFile:
    """Return the content of a `Self-omega` file in eV. One that is cut off is refused."""
    text = read_sigma_text(path)
    if LATER_HEADER in text[:200]:
        raise InputError(path, *LATER)
    header = HEADER.search(text)
    last = re.search(r"\n *#dc(.*)", text)
    if not (header and last):
        cause = "the #dc line is missing or cut off" if header else "the #### header is missing"
        raise InputError(path, cause, "The job was stopped while writing it; dmft-run can resume the run")
    *counts, mu_Ha = parse_table(header[1], path)[0]
    n_atoms, n_spins, n_spinors, size, n_frequencies = map(int, counts)
    if n_spinors != 1:
        raise InputError(path, "spinor runs (nspinor 2) are not supported", "Use collinear spins")
    # ABINIT skips the first line, whatever it holds.
    skipped = "\n" * text.count("\n", 0, header.end())
    table = parse_table(skipped + text[header.end() :], path) * HARTREE_EV
    pairs_eV = parse_table(last[1], path)[0] * HARTREE_EV
    if table.shape != (n_frequencies, 1 + 2 * size**2) or len(pairs_eV) != 2 * size:
        cause = f"the numbers do not fit the header's {n_frequencies} frequencies and {size} orbitals"
        raise InputError(path, cause, "Copy the file again")
    if table[0, 0] <= 0 or (np.diff(table[:, 0]) <= 0).any():
        raise InputError(path, "the frequencies are not positive and rising", "Give a Matsubara self-energy")
    # The first matrix index runs fastest.
    sigma_eV = (table[:, 1::2] + 1j * table[:, 2::2]).reshape(-1, size, size).T
    return SelfFile(n_atoms, n_spins, float(mu_Ha * HARTREE_EV), table[:, 0], sigma_eV, pairs_eV[::2])


def format_self_file(file: SelfFile) -> bytes:
    """Return the text of a `Self-omega` file, in hartree."""

    def numbers(values_eV: Floats) -> str:
        return " %26.17E" * len(values_eV) % tuple((values_eV / HARTREE_EV).tolist())

    size, _, n_frequencies = file.sigma_eV.shape
    pairs = np.ascontiguousarray(file.sigma_eV.T, complex).reshape(n_frequencies, -1).view(float)
    counts = "".join(f" {count:4d}" for count in (file.n_atoms, file.n_spins, 1, size, n_frequencies))
    lines = [
        "# natom,nsppol,nspinor,ndim,nw,fermilevel",
        f"####{counts}{numbers(np.array([file.mu_eV]))}",
        *map(numbers, np.column_stack([file.omega_eV, pairs])),
        f"#dc {numbers(file.double_counting_eV.astype(complex).view(float))}",
    ]
    return "\n".join([*lines, ""]).encode()
