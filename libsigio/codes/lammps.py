"""LAMMPS's text dumps and data files. Neither holds the cell's energy or stress."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from ..errors import InputError
from ..reading.raw_frames import (
    FORCES,
    MAX_FRAME_ATOMS,
    BadFrame,
    RawFrame,
    cut_off,
    not_periodic,
    symbols_of_types,
)
from ..units import Floats

# Both have lengths in Å.
_FORCE_UNITS = {"metal": "eV/A", "real": "kcal/mol/A"}
_POSITIONS = [[axis + kind for axis in "xyz"] for kind in ("", "u", "s", "su")]
# Masses are typed to four digits. A mass of 1, which stands for any element, is further from hydrogen's.
_MASS_TOLERANCE = 1e-3
# Polonium's mass is bismuth's, and those beyond plutonium have no standard one.
_WEIGHED = [z for z in range(1, 95) if chemical_symbols[z] != "Po"]


def claims_dump(head: str) -> bool:
    """Say whether a file that starts with `head` is a text dump."""
    return bool(re.search(r"^ITEM: (TIMESTEP|NUMBER OF ATOMS)", head, re.MULTILINE))


def claims_data(head: str) -> bool:
    """Say whether a file that starts with `head` is a data file."""
    return all(re.search(rf"\n\s*\d+\s+{words}\b", head) for words in ("atoms", r"atom\s+types"))


def read_dump(lines: Iterable[str], name: str, elements: Sequence[str]) -> Iterator[RawFrame | BadFrame]:
    """Yield each snapshot of a text dump, in eV and Å. `elements` names the numbered types."""
    numbered = ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
    units = "metal"
    items: dict[str, list[str]] = {}
    title = source = ""
    for number, line in numbered:
        if not line.startswith("ITEM:"):
            if title:
                items[title].append(line)
            continue
        title = " ".join(line.split()[1:])
        source = source or f"{name}:{number}"
        items[title] = []
        if not title.startswith("ATOMS"):
            continue
        try:
            units = "".join(items.get("UNITS", [units])).strip()
            if (count := int(items["NUMBER OF ATOMS"][0])) > MAX_FRAME_ATOMS:
                raise ValueError(f"it claims over {MAX_FRAME_ATOMS:,} atoms")
            rows = [row for _, row in islice(numbered, count)]
            if len(rows) < count or not "".join(rows[-1:]).endswith("\n"):
                break
            yield _snapshot(items, title.split()[1:], rows, units, source, elements)
        except (ValueError, LookupError) as error:
            yield BadFrame(source, f"the snapshot is not as LAMMPS dumps it ({error})")
        items = {}
        title = source = ""
    if source:
        yield cut_off(source, "the last snapshot, or its final line end,")


def _snapshot(
    items: dict[str, list[str]],
    names: list[str],
    lines: list[str],
    units: str,
    source: str,
    elements: Sequence[str],
) -> RawFrame | BadFrame:
    pairs = [(key.lower(), items[key][0].strip()) for key in ("TIMESTEP", "TIME") if key in items]
    box = next((title for title in items if title.startswith("BOX BOUNDS")), "BOX BOUNDS")
    if re.search(r"\b[fsm]{2}\b", box):
        return not_periodic(source, pairs)
    cell_A, origin_A = _box(box, np.array([row.split() for row in items[box]], float))
    rows = [line.split() for line in lines]
    if any(len(row) != len(names) for row in rows):
        raise ValueError(f"an atom's line does not have {len(names)} columns")
    if "id" in names:
        rows.sort(key=lambda row: int(row[names.index("id")]))
    columns = dict(zip(names, zip(*rows, strict=True), strict=True))
    columns.pop("id", None)
    axes = next((axes for axes in _POSITIONS if all(axis in columns for axis in axes)), None)
    if not axes:
        raise ValueError("it has no positions")
    positions = np.array([columns.pop(axis) for axis in axes], float).T
    positions_A = positions @ cell_A if "s" in axes[0] else positions - origin_A
    types = columns.pop("type", ())
    named = columns.pop("element", None) or columns.pop("typelabel", None)
    if types and not types[0].isdecimal():
        named = named or types
        types = ()
    # Without `dump_modify element`, every atom is called C.
    if named and set(named) == {"C"} and types and (elements or len(set(types)) > 1):
        named = None
    symbols = _symbols(types, named or _of_masses(np.array(columns.get("mass", []), float)), elements, source)
    frame = RawFrame(
        source, symbols, cell_A, positions_A, [*pairs, ("force-unit", _force_unit(units, source))]
    )
    if all(axis in columns for axis in ("fx", "fy", "fz")):
        frame.columns[FORCES] = np.array([columns.pop(axis) for axis in ("fx", "fy", "fz")], float).T
    for key, words in columns.items():
        kind = "S" if words[0][0].isalpha() else "R"
        frame.columns[f"{re.sub(r'\W+', '_', key).strip('_')}:{kind}:1"] = [[word] for word in words]
    return frame


def _force_unit(units: str, source: str) -> str:
    if units not in _FORCE_UNITS:
        raise InputError(source, f"it is in {units[:20]} units", "Write it in metal or real units")
    return _FORCE_UNITS[units]


def _box(title: str, rows: Floats) -> tuple[Floats, Floats]:
    """Return the cell and its origin. A tilted box is given by its bounding box (LAMMPS, Howto triclinic)."""
    if "abc" in title:
        return rows[:, :3], rows[:, 3]
    xy, xz, yz = rows[:, 2] if rows.shape[1] > 2 else (0.0, 0.0, 0.0)
    low = rows[:, 0] - [min(0, xy, xz, xy + xz), min(0, yz), 0]
    x, y, z = rows[:, 1] - [max(0, xy, xz, xy + xz), max(0, yz), 0] - low
    return np.array([[x, 0, 0], [xy, y, 0], [xz, yz, z]]), low


def _of_masses(masses: Floats) -> list[str] | None:
    """Return the elements, if every mass is that of one."""
    distinct, places = np.unique(masses, return_inverse=True)
    gaps = abs(distinct[:, None] / atomic_masses[_WEIGHED] - 1)
    if not (len(masses) and (gaps.min(1) < _MASS_TOLERANCE).all()):
        return None
    return [chemical_symbols[_WEIGHED[nearest]] for nearest in gaps.argmin(1)[places]]


def _symbols(
    types: Sequence[str], own: Sequence[str] | None, elements: Sequence[str], source: str
) -> list[str]:
    """`own` are the elements by the file's names or masses, which --elements may not contradict."""
    found = [word.capitalize() for word in own or []]
    is_named = bool(found) and all(symbol in atomic_numbers for symbol in set(found))
    if not types or (is_named and not elements):
        if not found:
            raise ValueError("it has neither types nor elements")
        return found
    given = symbols_of_types(list(map(int, types)), 1, elements, source)
    if is_named and given != found:
        kind, ours, theirs = next(x for x in zip(types, given, found, strict=True) if x[1] != x[2])
        cause = f"its type {kind} is {theirs} by its name or mass, and --elements says {ours}"
        raise InputError(source, cause, "Correct one of them, or leave out --elements")
    return given


def read_data(lines: Iterable[str], name: str, elements: Sequence[str]) -> Iterator[RawFrame | BadFrame]:
    """Yield the one structure of a data file. `elements` names the numbered types."""
    from ase.io.lammpsdata import read_lammps_data

    # ASE passes over a line of the header that has other spaces than it expects.
    text = "".join(" ".join(line.split()) + "\n" for line in lines)
    source = f"{name}:1"
    if stated := re.match(r".*units = (\w+)", text):
        _force_unit(stated[1], source)
    try:
        count = int(re.findall(r"\n\s*(\d+)\s+atoms\b", text)[0])
        if count > text.count("\n"):
            raise ValueError(f"it claims {count} atoms")
        atoms = read_lammps_data(io.StringIO(text))
        if len(atoms) != count:
            raise ValueError(f"it has {len(atoms)} of its {count} atoms")
        types = atoms.arrays["type"]
        labels = dict(
            re.findall(
                r"\n *(\d+) +([A-Za-z]\w*)", text.partition("Atom Type Labels")[2].partition("\nAtoms")[0]
            )
        )
        own = [labels.get(str(kind), "") for kind in types]
        if not all(label in atomic_numbers for label in own):
            own = _of_masses(atoms.arrays.get("masses", np.zeros(0))) or []
        symbols = _symbols(list(map(str, types)), own, elements, source)
    except InputError:
        raise
    except Exception as error:  # ASE's readers fail with any type
        cause = f"it cannot be read as a LAMMPS data file ({type(error).__name__}: {error})"
        raise InputError(
            name, cause, "Check that it is whole, and that `Atoms # STYLE` names its style"
        ) from None
    yield RawFrame(source, symbols, atoms.cell.array, atoms.positions - atoms.get_celldisp().ravel())
