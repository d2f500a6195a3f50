"""A frame as its file gives it, before its labels are chosen. Every format is read into these."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import CutOff, InputError
from ..storage.files import read_head
from ..units import Floats
from .frame_options import StressSign

# Each per-atom column's words, atom by atom, under its entry of Properties, such as "pos:R:3".
type Columns = dict[str, list[list[str]]]

MAX_FRAME_ATOMS = 2_000_000
# A batch system or MPI may print a few pages before the program does.
HEAD_BYTES = 2**14
FORCES = "forces:R:3"


@dataclass(slots=True)
class RawFrame:
    source: str  # file:line
    symbols: list[str]
    cell_A: Floats  # (3, 3), rows
    positions_A: Floats  # (n_atoms, 3)
    # Keys and values as a comment line of extended XYZ would hold them, less those of the cell and columns.
    pairs: list[tuple[str, str]] = field(default_factory=list)
    columns: dict[str, list[list[str]] | Floats] = field(default_factory=dict)
    # Why the labels must not be used.
    flaw: str | None = None
    # From a program's own output, whose units and signs are known.
    is_output: bool = False
    # The unit in which the file gave the positions.
    length_A: float = 1.0
    # What a positive stress means in its format. None goes by the key's name.
    stress_sign: StressSign | None = None
    # Of extended XYZ: the frame's lines as they came.
    lines: list[str] | None = None


@dataclass(slots=True)
class BadFrame:
    """What stands where a frame was expected. The other fields are those of `Unusable`."""

    source: str
    cause: str
    remedy: str = "Correct the frame"
    pairs: list[tuple[str, str]] = field(default_factory=list)
    damaged: bool = True
    ends_file: bool = False
    # Its writer stopped here, and all that came before is sound.
    is_cut: bool = False
    # The text is whole, and only its frames' places show the cut.
    is_cut_between_frames: bool = False

    def error(self, position: int) -> InputError:
        """Return the error that reports this frame, which is at `position` in its file."""
        identity = "" if self.ends_file else f" (id {identity_of(self.pairs, position)!r})"
        return (CutOff if self.is_cut else InputError)(self.source + identity, self.cause, self.remedy)


def identity_of(pairs: list[tuple[str, str]], position: int) -> str:
    """Return a frame's id: the value of its `id` key, or else its `position` in the file."""
    return next((value for key, value in reversed(pairs) if key.lower() == "id"), "") or str(position)


def symbols_of_types(types: list[int], first: int, elements: Sequence[str], source: str) -> list[str]:
    """`first` is the number with which the format's types start."""
    if min(types, default=first) < first:
        raise ValueError(f"it has an atom of type {min(types)}, and types start at {first}")
    if (highest := max(types, default=first)) - first >= len(elements):
        known = (
            f"--elements names only {len(elements)}" if elements else "the file does not name their elements"
        )
        remedy = f"Give the element of each type from {first} on, as in --elements Ta,W"
        raise InputError(source, f"its atoms have types up to {highest}, and {known}", remedy)
    return [elements[number - first] for number in types]


def not_periodic(source: str, pairs: list[tuple[str, str]]) -> BadFrame:
    """Return the bad frame that stands for a molecule, a slab or a frame without a cell."""
    remedy = 'Give its cell as Lattice="..." with pbc="T T T"'
    return BadFrame(source, "the frame is not periodic in three directions", remedy, pairs, damaged=False)


def cut_off(source: str, what: str = "the run's last step") -> BadFrame:
    """Return the bad frame that stands for the end of a file whose writer stopped early."""
    remedy = "Pass --partial to accept the frames before it"
    return BadFrame(source, f"{what} is cut off", remedy, is_cut=True)


def head_of(path: Path) -> str:
    """Return the first `HEAD_BYTES` of a file as text, to tell its format."""
    return (
        read_head(path, HEAD_BYTES).decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
    )


def text_of(numbers: Floats) -> str:
    """Return an array's numbers between spaces, with every digit."""
    return " ".join(map(repr, numbers.ravel().tolist()))


def words_of(column: list[list[str]] | Floats) -> list[list[str]]:
    """Return a per-atom column, of shape (n_atoms, width), as one list of words for each atom."""
    return column if isinstance(column, list) else [list(map(repr, row)) for row in column.tolist()]
