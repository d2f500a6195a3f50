"""Frames with their energy, forces and stress, under whichever names the file gives them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase.data import atomic_numbers, chemical_symbols

from . import extxyz
from .errors import InputError
from .files import display_name, read_head, read_lines
from .records import OnError
from .structure import check_crystal, hash_of_arrays
from .units import Floats, Ints

# Beyond these a number is a failed run's or a typing error, and sums of its squares would overflow.
MAX_LENGTH_A, MAX_LABEL = 1e6, 1e12
# The product of a cell's edges over its volume. Reducing a cell more skewed than this loses its digits.
MAX_SKEW = 1e6
SIGMA0_KEY = "energy_sigma0_eV"
_METHOD = r"([_-](dft|ref|vasp|qe|pbe|lda|scan|r2scan|ev))?"
_NAMES = {
    "energy": re.compile(rf"(.*[_-]|tot|total)?energy{_METHOD}|toten|etot"),
    "forces": re.compile(rf"(.*[_-])?forces?{_METHOD}"),
    "stress": re.compile(rf"(.*[_-])?(stress|virials?){_METHOD}"),
}
# Names of that form which are another quantity.
_OTHERS = re.compile(
    r"formation|fermi|kinetic|cohesive|binding|cutoff|mixing|atomi[sz]ation|hull|weight|sigma|error|has_|atom_"
)


class LabelKeys(NamedTuple):
    """The user's choice among several candidates. None finds the one there is, and "none" takes nothing."""

    energy: str | None = None
    forces: str | None = None
    stress: str | None = None
    # Where occupations were smeared and no key is chosen: the free energy, whose gradient the forces are,
    # or else the energy extrapolated to no smearing.
    free: bool = False


@dataclass(frozen=True)
class Labelled:
    """A periodic frame. The stress has ASE's sign: positive under tension."""

    numbers: Ints  # (n_atoms,)
    cell_A: Floats  # (3, 3), rows
    positions_A: Floats  # (n_atoms, 3)
    energy_eV: float | None = None
    forces_eV_per_A: Floats | None = None  # (n_atoms, 3)
    stress_eV_per_A3: Floats | None = None  # (3, 3)
    id: str = "0"
    source: str = "frame"
    # The comment line's other keys and the other columns, as text. No candidate for a label is among them.
    info: Mapping[str, str] = field(default_factory=dict)
    columns: extxyz.Columns = field(default_factory=dict)
    # The name under which the energy was found.
    energy_key: str | None = None
    # Why the frame's labels were all dropped: one was not finite, or absurd.
    flaw: str | None = None

    @property
    def where(self) -> str:
        return f"{self.source} (id {self.id!r})"

    def key(self, name: str) -> str | None:
        """Return the value of one of the other keys, in any letter case."""
        return next((value for key, value in self.info.items() if key.lower() == name.lower()), None)

    @property
    def symbols(self) -> list[str]:
        return [chemical_symbols[number] for number in self.numbers.tolist()]

    @cached_property
    def volume_A3(self) -> float:
        return abs(float(np.linalg.det(self.cell_A)))

    @cached_property
    def structure_hash(self) -> str:
        return hash_of_arrays(self.symbols, self.cell_A, self.positions_A)


@dataclass(frozen=True)
class Unusable:
    """A frame that is no periodic structure. With `ends_file`, no later frame could be read either."""

    error: InputError
    id: str
    source: str
    info: Mapping[str, str] = field(default_factory=dict)
    # False where the text is sound and only describes something else, such as a molecule.
    damaged: bool = True
    ends_file: bool = False


def read_labelled(path: str | Path, keys: LabelKeys = LabelKeys()) -> Iterator[Labelled | Unusable]:
    """Yield one item for each frame of a file (`-` is stdin), as it arrives.

    Raises InputError if the file has no frame, or if it is unclear which key holds a label.
    """
    name, position = display_name(path), 0
    if str(path) != "-" and _is_other_format(Path(path)):
        lines: Iterator[str] = iter(extxyz.convert_with_ase(Path(path)).split("\n"))
    else:
        lines = read_lines(path)
    frames, offered = extxyz.split_frames(lines, name), defaultdict[str, set[str]](set)
    while True:
        try:
            number, text = next(frames)
        except StopIteration:
            break
        except InputError as error:
            if not position:
                raise
            yield Unusable(error, str(position), error.where, ends_file=True)
            break
        yield _parse(text, position, f"{name}:{number}", keys, offered)
        position += 1
    if not position:
        raise InputError(name, "there are no frames", "Check the command that wrote the file")
    for label, chosen in zip(("energy", "forces", "stress"), keys[:3], strict=True):
        if chosen and offered[label] and chosen.lower() not in {"none", *map(str.lower, offered[label])}:
            remedy = f"Give --{label}-key one of {', '.join(sorted(offered[label]))}, or none"
            raise InputError(name, f"no frame has {chosen}", remedy)


def read_each(paths: Iterable[str], keys: LabelKeys, on_error: OnError) -> Iterator[Labelled | Unusable]:
    """As `read_labelled`, but a file that cannot be read, or read on, goes to `on_error`."""
    for path in paths:
        try:
            yield from read_labelled(path, keys)
        except (InputError, OSError) as error:
            on_error(error)


def format_labelled(frame: Labelled, keys: Mapping[str, object]) -> str:
    """Return extended XYZ with ASE's names for the labels. `keys` add to the frame's own, or replace them."""
    new = {"id": frame.id, "energy": frame.energy_eV, "stress": frame.stress_eV_per_A3, **keys}
    kept = {key: value for key, value in frame.info.items() if key.lower() not in new}
    return extxyz.format_atoms(
        frame.symbols, frame.cell_A, frame.positions_A, {**kept, **new}, frame.forces_eV_per_A, frame.columns
    )


def stress_matrix(numbers: Floats) -> Floats:
    """From nine numbers, or six in ASE's order: xx, yy, zz, yz, xz, xy."""
    return (numbers if len(numbers) == 9 else numbers[[0, 5, 4, 5, 1, 3, 4, 3, 2]]).reshape(3, 3)


def _is_other_format(path: Path) -> bool:
    # A named pipe can be read only once.
    if path.exists() and not path.is_file():
        return path.is_dir()
    start = read_head(path).decode("utf-8-sig", "replace").replace("\r", "")
    return bool(start.strip()) and extxyz.needs_ase(path, start)


def _parse(
    lines: list[str], position: int, source: str, chosen: LabelKeys, offered: dict[str, set[str]]
) -> Labelled | Unusable:
    """`offered` gathers the names under which each label was on offer."""
    pairs = extxyz.comment_pairs(lines[1])
    lower = {key.lower(): value for key, value in pairs}
    identity = lower.get("id") or str(position)
    where = f"{source} (id {identity!r})"
    info = {key: value for key, value in pairs if key.lower() not in ("lattice", "properties", "pbc")}
    if not extxyz.is_periodic(lower):
        return Unusable(InputError(where, *extxyz.NOT_PERIODIC), identity, source, info, damaged=False)
    damaged = True
    try:
        _check_repeats(pairs)
        columns = extxyz.atom_columns(lines[2:], lower.get("properties"))
        symbols, cell_A, positions_A = extxyz.take_geometry(columns, lower["lattice"])
        damaged = False
        volume_A3 = _checked_volume_A3(symbols, cell_A, positions_A)
        damaged = True
        energy_key, energy = _take_energy(info, chosen, where, offered)
        _, forces = _take(columns, "forces", chosen.forces, where, offered, _forces_eV_per_A)
        _, stress = _take(
            info, "stress", chosen.stress, where, offered, lambda k, v: _stress(k, v, volume_A3)
        )
    except (ValueError, IndexError) as error:
        return Unusable(InputError(where, str(error), "Correct the frame"), identity, source, info, damaged)
    labels = {"energy": energy, "forces": forces, "stress": stress}
    flawed = [
        name for name, value in labels.items() if value is not None and not abs(value).max() < MAX_LABEL
    ]
    if flawed:
        energy = forces = stress = None
    # Writers put zeros where no stress was computed.
    if stress is not None and not stress.any():
        stress = None
    return Labelled(
        np.array([atomic_numbers[symbol] for symbol in symbols]),
        cell_A,
        positions_A,
        None if energy is None else float(energy),
        forces,
        stress,
        identity,
        source,
        info,
        columns,
        energy_key,
        f"a value of the frame's {' and '.join(flawed)} is not finite, or is absurd" if flawed else None,
    )


def _check_repeats(pairs: list[tuple[str, str]]) -> None:
    """A script that appends a new result leaves the old one before it, and neither may win unasked."""
    last = dict(pairs)
    for key, value in pairs:
        if value != last[key] and (
            key.lower() == "lattice" or any(_is_named(x, key.lower()) for x in _NAMES)
        ):
            raise ValueError(f"{key} is given twice, with different values")


def _checked_volume_A3(symbols: list[str], cell_A: Floats, positions_A: Floats) -> float:
    if not all((abs(lengths_A) < MAX_LENGTH_A).all() for lengths_A in (cell_A, positions_A)):
        raise ValueError(f"a position or cell vector is not finite, or is over {MAX_LENGTH_A:,.0f} Å")
    check_crystal(symbols, cell_A, positions_A, extxyz.MAX_FRAME_ATOMS)
    volume_A3 = abs(float(np.linalg.det(cell_A)))
    if np.linalg.norm(cell_A, axis=1).prod() > MAX_SKEW * volume_A3:
        raise ValueError("its cell vectors nearly lie in one plane")
    return volume_A3


def _is_named(label: str, name: str) -> bool:
    return bool(_NAMES[label].fullmatch(name)) and not _OTHERS.search(name)


def _take(
    entries: dict[str, Any],
    label: str,
    chosen: str | None,
    where: str,
    offered: dict[str, set[str]],
    convert: Callable[[str, Any], Floats],
) -> tuple[str | None, Floats | None]:
    """Remove every candidate for `label` from `entries`, and return the name and value of the right one."""
    names = {entry: extxyz.column_name(entry).lower() for entry in entries}
    wanted = chosen and chosen.lower()
    found = {
        extxyz.column_name(entry): entries.pop(entry)
        for entry, name in names.items()
        if name == wanted or _is_named(label, name)
    }
    offered[label].update(found)
    values = {name: convert(name, value) for name, value in found.items() if wanted in (None, name.lower())}
    if not values:
        return None, None
    name, (first, *others) = next(iter(values)), values.values()
    # Copies of one number leave nothing to choose. A virial and a stress agree only as far as printed.
    tolerance = 1e-5 if label == "stress" else 1e-8
    if not all(np.allclose(first, other, 0, tolerance, equal_nan=True) for other in others):
        cause = f"it has several candidates for the {label}, which differ: {', '.join(values)}"
        raise InputError(where, cause, f"Choose one, as in --{label}-key {name}")
    return name, first


def _take_energy(
    info: dict[str, str], chosen: LabelKeys, where: str, offered: dict[str, set[str]]
) -> tuple[str | None, Floats | None]:
    """With smearing there are two energies. Where the free one is taken, `info` keeps the other."""
    names = {key.lower(): key for key in info if _is_named("energy", key.lower())}
    pair = sorted(names, key=len)
    is_pair = len(pair) == 2 and pair[1].replace("free_", "") == pair[0]
    wanted = chosen.energy
    if is_pair and not wanted:
        wanted = pair[chosen.free]
        if chosen.free and info[names[pair[0]]] != info[names[pair[1]]]:
            info.setdefault(SIGMA0_KEY, info[names[pair[0]]])
    name, energy = _take(info, "energy", wanted, where, offered, _energy_eV)
    if energy is not None and SIGMA0_KEY in info and not (chosen.energy or chosen.free):
        info["energy_kind"] = "sigma0"
        return SIGMA0_KEY, _energy_eV(SIGMA0_KEY, info.pop(SIGMA0_KEY))
    return name, energy


def _energy_eV(name: str, value: str) -> Floats:
    try:
        return extxyz.numbers_of(value).reshape(())
    except ValueError:
        raise ValueError(f"{name} is {value[:40]!r}, not a number") from None


def _forces_eV_per_A(name: str, words: list[list[str]]) -> Floats:
    if len(words[0]) != 3:
        raise ValueError(f"{name} does not have three columns")
    return extxyz.to_floats(words)


def _stress(name: str, value: str, volume_A3: float) -> Floats:
    numbers = extxyz.numbers_of(value)
    if len(numbers) not in (6, 9):
        raise ValueError(f"{name} has {len(numbers)} numbers, not 6 or 9")
    matrix = stress_matrix(numbers)
    return -matrix / volume_A3 if "virial" in name.lower() and "stress" not in name.lower() else matrix
