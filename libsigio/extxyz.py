"""The syntax of extended XYZ. It is parsed here, and every other format is converted to it by ASE.

Importing `ase.io` takes twice as long as a whole query, and ASE turns an id such as 007 into a number.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from .errors import InputError
from .files import ends_in_mid_number, read_lines
from .units import Floats

MAX_FRAME_ATOMS = 2_000_000
_KEY = r"""[^\s="']+"""
_VALUE = r"""'[^']*'|"(?:\\.|[^"\\])*+"|\{[^{}]*\}|\[\[[^=]*?\]\]|\[[^][]*\]|\S*"""
# An empty value must not swallow the next pair.
_PAIR = re.compile(rf"""({_KEY}|"[^"]*")(?:\s*=(?:\s++(?!{_KEY}=))?({_VALUE}))?""")
_XYZ_START = re.compile(r"\s*\d+[ \t]*\n")
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d{0,17})(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_BARE = re.compile(r"[\w.:+/-]+")
NOT_PERIODIC = (
    "the frame is not periodic in three directions",
    'Give its cell as Lattice="..." with pbc="T T T"',
)
# Each per-atom column's words, atom by atom, under its entry of Properties, such as "pos:R:3".
Columns = dict[str, list[list[str]]]


def looks_like_xyz(text: str) -> bool:
    return bool(_XYZ_START.match(text))


def needs_ase(path: str | Path, start: str) -> bool:
    """Tell from a file's name and the start of its text that it is in another format."""
    # A POSCAR whose title is a number starts as XYZ does.
    extended = looks_like_xyz(start) and "lattice" in (start.lstrip() + "\n").split("\n", 2)[1].lower()
    return str(path) != "-" and "xyz" not in Path(path).name.lower() and not extended


def split_frames(lines: Iterable[str], name: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each frame's first line number and its lines, without their ends."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        # `cat` leaves each file's byte-order mark in the middle.
        if not (count := line.lstrip("\ufeff").partition("#")[0].strip()):
            continue
        if not count.isdecimal() or len(count) > 9:
            cause = f"expected the atom count of a frame, and found {count[:40]!r}"
            remedy = "Give extended XYZ in UTF-8, and check the previous frame's count"
            raise InputError(f"{name}:{number}", cause, remedy)
        if int(count) > MAX_FRAME_ATOMS:
            cause = f"the frame claims {count} atoms, and up to {MAX_FRAME_ATOMS:,} are read"
            raise InputError(f"{name}:{number}", cause, "Check the count")
        _, comment = next(numbered, (0, None))
        rows = list(islice((row for _, row in numbered if row.lstrip()[:1] not in ("", "#")), int(count)))
        if comment is None or len(rows) < int(count) or ends_in_mid_number(rows[-9:]):
            remedy = "Write the file again; if it is whole, end its last line"
            raise InputError(f"{name}:{number}", "the frame is cut off", remedy)
        yield number, [count, *(text.rstrip("\n") for text in (comment, *rows))]


def comment_pairs(line: str) -> list[tuple[str, str]]:
    return [(key.strip('"'), _unquote(value)) for key, value in _PAIR.findall(line)]


def comment_keys(line: str) -> dict[str, str]:
    return dict(comment_pairs(line))


def is_periodic(keys: Mapping[str, str]) -> bool:
    """`keys` have lower-case names."""
    return "lattice" in keys and not re.search("[f0]", keys.get("pbc", "").lower())


def atom_columns(lines: Sequence[str], properties: str | None) -> Columns:
    """Raises ValueError where the atoms' lines do not match `properties`."""
    rows, words = [line.split() for line in lines], (properties or "species:S:1:pos:R:3").split(":")
    names, counts = words[::3], words[2::3]
    if (
        len(words) % 3
        or len(set(names)) < len(names)
        or not all(re.fullmatch(r"[1-9]\d{0,5}", n) for n in counts)
    ):
        raise ValueError("Properties must list name:type:count, with each name once")
    width = sum(map(int, counts))
    if any(len(row) < width or (len(row) > width and properties and row[width][0] != "#") for row in rows):
        raise ValueError(f"an atom's line does not have the {width} columns that Properties names")
    columns, end = {}, 0
    for name, kind, count in zip(names, words[1::3], counts, strict=True):
        start, end = end, end + int(count)
        columns[f"{name}:{kind}:{count}"] = [row[start:end] for row in rows]
    return columns


def take_geometry(columns: Columns, lattice: str) -> tuple[list[str], Floats, Floats]:
    """Remove the elements and positions from `columns`, and return them with the cell between."""
    names = {column_name(entry).lower(): entry for entry in columns}
    if "pos" not in names or not names.keys() & {"species", "z"}:
        raise ValueError("Properties must name species and pos")
    elements = [columns.pop(names[name]) for name in ("species", "z") if name in names][0]  # noqa: RUF015
    symbols = [chemical_symbols[int(e)] if e.isdecimal() else e.capitalize() for (e,) in elements]
    if len(cell_A := numbers_of(lattice)) != 9:
        raise ValueError(f"Lattice has {len(cell_A)} numbers, not 9")
    return symbols, cell_A.reshape(3, 3), to_floats(columns.pop(names["pos"]))


def column_name(entry: str) -> str:
    return entry.partition(":")[0]


def to_floats(words: Sequence[str] | Sequence[Sequence[str]]) -> Floats:
    try:
        return np.array(words, float)
    except ValueError:  # Fortran's exponent, or else the error is raised again
        return np.array(np.char.replace(np.char.lower(words), "d", "e").tolist(), float)


def numbers_of(value: str) -> Floats:
    return to_floats(re.sub(r"[][,]", " ", value).split())


def typed(value: str) -> Any:
    """Return a key's value as JSON holds it. What only resembles a number, such as 007, stays text."""
    words = re.sub(r"[][,]", " ", value).split()
    if value in ("T", "True", "F", "False"):
        return value[0] == "T"
    if not words or not all(_NUMBER.fullmatch(word) and math.isfinite(float(word)) for word in words):
        return value
    numbers = [int(word) if word.lstrip("+-").isdecimal() else float(word) for word in words]
    return numbers if len(numbers) > 1 else numbers[0]


def format_atoms(
    symbols: Sequence[str],
    cell_A: Floats,
    positions_A: Floats,
    keys: Mapping[str, object],
    forces_eV_per_A: Floats | None = None,
    other_columns: Columns | None = None,
) -> str:
    """Return one frame. Keys whose value is None are left out."""
    values, properties = positions_A, ["species:S:1:pos:R:3"]
    if forces_eV_per_A is not None:
        values, properties = np.hstack([values, forces_eV_per_A]), [*properties, "forces:R:3"]
    pattern = "%-2s" + " %17.10f" * values.shape[1]
    rows = [pattern % (symbol, *row) for symbol, row in zip(symbols, values.tolist(), strict=True)]
    for entry, column in (other_columns or {}).items():
        properties.append(entry)
        rows = [" ".join([row, *words]) for row, words in zip(rows, column, strict=True)]
    pairs = {"Lattice": cell_A, "Properties": ":".join(properties), **keys, "pbc": "T T T"}
    comment = " ".join(f"{_quote(key)}={_quote(value)}" for key, value in pairs.items() if value is not None)
    return "\n".join([str(len(symbols)), comment, *rows, ""])


def _quote(value: object) -> str:
    if isinstance(value, np.ndarray | list):
        value = " ".join(map(repr, np.ravel(value).tolist()))
    if _BARE.fullmatch(text := " ".join(str(value).splitlines())):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _unquote(value: str) -> str:
    return re.sub(r"\\(.)", r"\1", value[1:-1]) if value[:1] in ('"', "'", "{") else value


def convert_with_ase(path: Path) -> str:
    import io

    import ase.io
    from ase.io.formats import filetype

    converted = io.StringIO()
    try:
        # Absolute, or a name that begins with `mysql` would be taken for a server's.
        kind = filetype(str(path.absolute()))
        if kind == "struct":
            # ASE turns these out of WIEN2k's frame and misreads some rhombohedral cells.
            from .codes.registry import load_code

            found = load_code("edmft").read_setup(path).structure
            return format_atoms(found.symbols, found.cell, found.positions, {}) if found else ""
        if kind in ("py", "bundletrajectory", "gpw", "postgresql", "mysql"):
            raise ValueError(f"{kind} files can run code or open connections")
        if kind in ("vasp", "vasp-xdatcar"):
            # ASE sets memory aside for the atoms that the header claims.
            words = " ".join(islice(read_lines(path), 5, 7)).split()
            if sum(int(word) for word in words if word.isdecimal()) > MAX_FRAME_ATOMS:
                raise ValueError(f"it claims over {MAX_FRAME_ATOMS:,} atoms")
        images = ase.io.read(path, ":", kind, do_not_split_by_at_sign=True)
        for atoms in images:
            # The writer would zero the forces on fixed atoms.
            del atoms.constraints
        ase.io.write(converted, images, "extxyz")
    except InputError:
        raise
    except Exception as error:  # ASE's readers fail with any type
        cause = f"it cannot be read as structures ({type(error).__name__}: {error})"
        raise InputError(path, cause, "Give extended XYZ, or a file that `ase convert` reads") from None
    return converted.getvalue()
