"""`case.indmfl` and `case.indmfi`: which orbitals of which atoms each column of `sig.inp` belongs to."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ...errors import InputError
from ...formats.tables import to_float
from ...units import Complexes, Floats, Ints
from ..text import Lines, read_input
from .folder import case_file

# The header of sig.inp is as long as the largest Sigind. 2000 f shells with two spins need 28,000.
_LARGEST_INDEX = 100_000


@dataclass(frozen=True)
class Shell:
    atom: int  # from 0, over all atoms of the struct file
    angular_momentum: int
    axes: Floats | None  # rows x, y and z, which replace the atom's LOCAL ROT MATRIX


@dataclass(frozen=True)
class Cix:
    """A correlated block as the file has it, including orbitals that have no self-energy."""

    number: int
    spin: Literal["up", "down"] | None
    shells: list[Shell]
    legends: list[str]
    sigind: Ints  # positive: an entry of the header and two columns; negative: a static shift, header only
    transformation: Complexes  # rows: the orbitals, over complex harmonics

    @property
    def entries(self) -> set[int]:
        """The header entries, from 1, that have a dynamic self-energy in this block."""
        return set(self.sigind[self.sigind > 0].tolist())


@dataclass(frozen=True)
class Layout:
    path: Path
    window: tuple[float, float]
    projector: int
    matsubara: bool
    blocks: list[Cix]  # those with a dynamic self-energy
    impurities: list[set[int]]  # the header entries that each one supplies

    @property
    def entries(self) -> list[int]:
        """The header entry, from 1, of each pair of columns."""
        return sorted({entry for block in self.blocks for entry in block.entries})

    @property
    def atoms(self) -> list[int]:
        """The correlated atoms, in order."""
        return sorted({shell.atom for block in self.blocks for shell in block.shells})

    def impurity_of(self, entry: int) -> int:
        """Return the impurity, from 0, that supplies a header entry."""
        return next(index for index, entries in enumerate(self.impurities) if entry in entries)


def find_layout(folder: Path) -> Layout | None:
    """Return the correlated blocks of the folder's `case.indmfl`, or None if it has none."""
    if not (path := case_file(folder, "indmfl")):
        return None
    down = case_file(folder, "indmfldn")
    lines = _lines(path)
    window, projector, matsubara = _read_head(lines)
    blocks = _read_blocks(lines, "up" if down else None)
    if down:
        _read_head(lines := _lines(down))
        blocks += _read_blocks(lines, "down")
    blocks = sorted((block for block in blocks if block.entries), key=lambda block: block.number)
    if not blocks:
        raise InputError(path, "no orbital has a dynamic self-energy", "Set the run up with init_dmft.py")
    layout = Layout(path, window, projector, matsubara, blocks, _impurities(folder, blocks))
    if unsolved := set(layout.entries).difference(*layout.impurities):
        cause = f"no impurity of the .indmfi file supplies component {min(unsolved)}"
        raise InputError(path, cause, "Use the two files of one run")
    return layout


def _lines(path: Path) -> Lines:
    return Lines([line.partition("#")[0] for line in read_input(path).split("\n")], path)


def _integers(lines: Lines, count: int) -> list[int]:
    words = lines.take().split()
    values = [int(words[index]) for index in range(count)]
    if any(abs(value) > _LARGEST_INDEX for value in values):
        raise ValueError
    return values


def _matrix(lines: Lines, n_rows: int, n_columns: int) -> Floats:
    rows = (lines.take().split() for _ in range(n_rows))
    return np.array([[to_float(words[index]) for index in range(n_columns)] for words in rows])


def _read_head(lines: Lines) -> tuple[tuple[float, float], int, bool]:
    with lines.expecting("the band window, the projector and the Matsubara flag"):
        lowest, highest, _, projector = _matrix(lines, 1, 4)[0].tolist()
        return (lowest, highest), int(projector), _integers(lines, 1) == [1]


def _read_axes(lines: Lines) -> Floats:
    with lines.expecting("three orthonormal axes"):
        axes = _matrix(lines, 3, 3)
        if not np.allclose(axes @ axes.T, np.eye(3), atol=0.01):
            raise ValueError
        return axes


def _read_blocks(lines: Lines, spin: Literal["up", "down"] | None) -> list[Cix]:
    shells: dict[int, list[Shell]] = {}
    with lines.expecting("the correlated atoms: iatom nL locrot (0 to -5), then L qsplit cix"):
        for _ in range(*_integers(lines, 1)):
            atom, n_shells, locrot = _integers(lines, 3)
            if atom < 1 or not -5 <= locrot <= 0:
                raise ValueError
            entries = [_integers(lines, 3) for _ in range(n_shells)]
            shifted, rotated = divmod(-locrot, 3)
            shared_axes = _read_axes(lines) if rotated == 1 else None
            for momentum, _, number in entries:
                if not 0 <= momentum <= 3:
                    raise ValueError
                axes = _read_axes(lines) if rotated == 2 else shared_axes
                shells.setdefault(number, []).append(Shell(atom - 1, momentum, axes))
            if shifted:
                lines.take()
    blocks = []
    with lines.expecting("a correlated block of a listed atom: sizes, labels, Sigind and transformation"):
        for _ in range(*_integers(lines, 1)):
            number, size = _integers(lines, 2)
            members = shells[number]
            legends = lines.take().split("'")[1::2]
            sigind = np.array([_integers(lines, size) for _ in range(size)], int).reshape(size, size)
            pairs = _matrix(lines, size, 2 * size)
            blocks.append(Cix(number, spin, members, legends, sigind, pairs[:, ::2] + 1j * pairs[:, 1::2]))
    return blocks


def _impurities(folder: Path, blocks: list[Cix]) -> list[set[int]]:
    impurities: list[set[int]] = []
    if path := case_file(folder, "indmfi"):
        lines = _lines(path)
        with lines.expecting("each impurity's dimension and Sigind"):
            for _ in range(*_integers(lines, 1)):
                (size,) = _integers(lines, 1)
                impurities.append(
                    {entry for _ in range(size) for entry in _integers(lines, size) if entry > 0}
                )
        return impurities
    # init_dmft.py would make one impurity of the blocks that share their numbers.
    for block in blocks:
        both_spins = {entry for other in blocks if other.number == block.number for entry in other.entries}
        if both_spins not in impurities:
            impurities.append(both_spins)
    return impurities
