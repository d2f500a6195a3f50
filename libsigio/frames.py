"""Structures in files. Extended XYZ is parsed here, and every other format goes through ASE.

Importing `ase.io` takes twice as long as a whole query, and ASE turns an id such as 007 into a number.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from ase.data import chemical_symbols

from .errors import InputError
from .files import read_text
from .records import OnError, display_name, raise_error
from .structure import Structure
from .units import Floats

_PAIR = re.compile(
    r"""([^\s="']+|"[^"]*")(?:\s*=\s*("(?:\\.|[^"\\])*"|'[^']*'|\{[^}]*\}|\[\[.*?\]\]|\[[^]]*\]|\S*))?"""
)
_XYZ_START = re.compile(r"\s*\d+[ \t]*\n")


@dataclass(frozen=True)
class Frame:
    """A structure with the keys of its comment line, as text and under lower-case names."""

    structure: Structure
    id: str
    source: str
    keys: Mapping[str, str] = field(default_factory=dict)
    # The frame as extended XYZ, with its id stamped in and all else as it came.
    text: str = ""

    @property
    def where(self) -> str:
        return f"{self.source} (id {self.id!r})"


def looks_like_xyz(text: str) -> bool:
    return bool(_XYZ_START.match(text))


def read_frames(path: str | Path, on_error: OnError = raise_error) -> list[Frame]:
    """Return the frames of a file (`-` is stdin). One that is no periodic structure goes to `on_error`."""
    return frames_of_text(read_text(path), path, on_error)


def frames_of_text(text: str, path: str | Path, on_error: OnError = raise_error) -> list[Frame]:
    """As `read_frames`, for a file that has been read."""
    name = display_name(path)
    if not text.strip():
        raise InputError(name, "there are no structures", "Check the command that wrote the file")
    if name != "<stdin>" and "xyz" not in Path(path).name.lower() and not _is_extended(text):
        text = _convert_with_ase(Path(path))
    return parse_frames(text, name, on_error)


def read_one_structure(path: str | Path) -> Structure:
    frames = read_frames(path)
    if len(frames) > 1:
        raise InputError(path, f"it holds {len(frames)} structures", "Give a file with just the run's one")
    return frames[0].structure


def parse_frames(text: str, name: str, on_error: OnError = raise_error) -> list[Frame]:
    frames = []
    try:
        for position, (number, lines) in enumerate(_split(text, name)):
            try:
                frames.append(_parse(lines, position, f"{name}:{number}"))
            except InputError as error:
                on_error(error)
    except InputError as error:
        on_error(error)
    return frames


def format_frame(
    structure: Structure, keys: Mapping[str, object], forces_eV_per_A: Floats | None = None
) -> str:
    """Return one frame of extended XYZ. Keys whose value is None are left out."""
    columns = structure.positions
    properties = "species:S:1:pos:R:3"
    if forces_eV_per_A is not None:
        columns, properties = np.hstack([columns, forces_eV_per_A]), properties + ":forces:R:3"
    lattice = " ".join(map(repr, structure.cell.ravel().tolist()))
    pairs = {"Lattice": lattice, "Properties": properties, **keys, "pbc": "T T T"}
    comment = " ".join(f"{key}={_quote(value)}" for key, value in pairs.items() if value is not None)
    rows = (
        f"{symbol:2}" + "".join(f" {value:17.10f}" for value in row)
        for symbol, row in zip(structure.symbols, columns, strict=True)
    )
    return "\n".join([str(len(structure.symbols)), comment, *rows, ""])


def _quote(value: object) -> str:
    text = " ".join(str(value).splitlines())
    return text if re.fullmatch(r"[\w.:+/-]+", text) else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def _is_extended(text: str) -> bool:
    # A POSCAR whose title is a number starts as XYZ does.
    return looks_like_xyz(text) and "lattice" in text.lstrip().split("\n", 2)[-2].lower()


def _split(text: str, name: str) -> Iterator[tuple[int, list[str]]]:
    lines, start = text.rstrip().split("\n"), 0
    while start < len(lines):
        count = lines[start].strip()
        if count:
            where = f"{name}:{start + 1}"
            if not count.isdecimal():
                cause = f"expected the atom count of a frame, and found {count[:40]!r}"
                raise InputError(where, cause, "Give extended XYZ, and check the previous frame's count")
            if start + int(count) + 2 > len(lines):
                raise InputError(where, "the frame is cut off", "Write the file again")
            yield start + 1, lines[start : start + int(count) + 2]
            start += int(count) + 1
        start += 1


def _parse(lines: list[str], position: int, source: str) -> Frame:
    keys = {key.strip('"').lower(): _unquote(value) for key, value in _PAIR.findall(lines[1])}
    identity = keys.get("id") or str(position)
    where = f"{source} (id {identity!r})"
    if "lattice" not in keys or re.search("[f0]", keys.get("pbc", "").lower()):
        cause = "the frame is not periodic in three directions"
        raise InputError(where, cause, 'Give its cell as Lattice="..." with pbc="T T T"')
    try:
        rows = [line.split() for line in lines[2:]]
        columns, width = _columns(keys.get("properties", "species:S:1:pos:R:3"))
        if any(len(row) < width or (len(row) > width and "properties" in keys) for row in rows):
            raise ValueError(f"an atom's line does not have the {width} columns that Properties names")
        if "pos" not in columns or not columns.keys() & {"species", "z"}:
            raise ValueError("Properties must name species and pos")
        elements = [row[columns.get("species", columns.get("z", 0))] for row in rows]
        structure = Structure.of(
            [chemical_symbols[int(e)] if e.isdecimal() else e.capitalize() for e in elements],
            _numbers(re.sub(r"[][,]", " ", keys["lattice"]).split()).reshape(3, 3),
            [_numbers(row[columns["pos"] :][:3]) for row in rows],
        )
    except (ValueError, IndexError) as error:
        raise InputError(where, str(error), "Correct the frame") from None
    comment = lines[1] if keys.get("id") else f"{lines[1].rstrip()} id={identity}"
    return Frame(structure, identity, source, keys, "\n".join([lines[0], comment, *lines[2:], ""]))


def _columns(properties: str) -> tuple[dict[str, int], int]:
    words, columns, width = properties.lower().split(":"), {}, 0
    for name, count in zip(words[::3], words[2::3], strict=True):
        columns[name], width = width, width + int(count)
    return columns, width


def _numbers(words: list[str]) -> Floats:
    return np.array([float(word.lower().replace("d", "e")) for word in words])


def _unquote(value: str) -> str:
    return re.sub(r"\\(.)", r"\1", value[1:-1]) if value[:1] in ('"', "'", "{") else value


def _convert_with_ase(path: Path) -> str:
    import io

    import ase.io
    from ase.io.formats import filetype

    converted = io.StringIO()
    try:
        kind = filetype(str(path))
        if kind == "struct":
            # ASE turns these out of WIEN2k's frame and misreads some rhombohedral cells.
            from .codes.registry import load_code

            structure = load_code("edmft").read_setup(path).structure
            return format_frame(structure, {}) if structure else ""
        if kind in ("py", "bundletrajectory", "gpw", "postgresql", "mysql"):
            raise ValueError(f"{kind} files can run code or open connections")
        ase.io.write(converted, ase.io.read(path, ":", kind, do_not_split_by_at_sign=True), "extxyz")
    except InputError:
        raise
    except Exception as error:  # ASE's readers fail with any type
        cause = f"it cannot be read as structures ({type(error).__name__}: {error})"
        raise InputError(path, cause, "Give extended XYZ, or a file that `ase convert` reads") from None
    return converted.getvalue()
