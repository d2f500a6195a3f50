"""Structures in files, without their labels."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from . import extxyz
from .errors import InputError
from .files import read_text
from .records import OnError, display_name, raise_error
from .structure import Structure
from .units import Floats

_KEYS_READ = ("lattice", "properties", "id", "batch", "sig_file", "ef")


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


def read_frames(path: str | Path, on_error: OnError = raise_error) -> list[Frame]:
    """Return the frames of a file (`-` is stdin). One that is no periodic structure goes to `on_error`."""
    return frames_of_text(read_text(path), path, on_error)


def frames_of_text(text: str, path: str | Path, on_error: OnError = raise_error) -> list[Frame]:
    """As `read_frames`, for a file that has been read."""
    name = display_name(path)
    if not text.strip():
        raise InputError(name, "there are no structures", "Check the command that wrote the file")
    if extxyz.needs_ase(path, text):
        text = extxyz.convert_with_ase(Path(path))
    return parse_frames(text, name, on_error)


def read_one_structure(path: str | Path) -> Structure:
    frames = read_frames(path)
    if len(frames) > 1:
        raise InputError(path, f"it holds {len(frames)} structures", "Give a file with just the run's one")
    return frames[0].structure


def parse_frames(text: str, name: str, on_error: OnError = raise_error) -> list[Frame]:
    frames = []
    try:
        for position, (number, lines) in enumerate(extxyz.split_frames(io.StringIO(text), name)):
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
    return extxyz.format_atoms(structure.symbols, structure.cell, structure.positions, keys, forces_eV_per_A)


def _parse(lines: list[str], position: int, source: str) -> Frame:
    pairs = [(key.lower(), value) for key, value in extxyz.comment_pairs(lines[1])]
    keys = dict(pairs)
    identity = keys.get("id") or str(position)
    where = f"{source} (id {identity!r})"
    for key, value in pairs:
        if key in _KEYS_READ and value and value != keys[key]:
            raise InputError(where, f"it has two values of {key}, whose case is ignored", "Keep one")
    if not extxyz.is_periodic(keys):
        raise InputError(where, *extxyz.NOT_PERIODIC)
    try:
        columns = extxyz.atom_columns(lines[2:], keys.get("properties"))
        structure = Structure.of(*extxyz.take_geometry(columns, keys["lattice"]))
    except (ValueError, IndexError) as error:
        raise InputError(where, str(error), "Correct the frame") from None
    comment = lines[1] if keys.get("id") else f"{lines[1].rstrip()} id={identity}"
    return Frame(structure, identity, source, keys, "\n".join([lines[0], comment, *lines[2:], ""]))
