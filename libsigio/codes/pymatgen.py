"""pymatgen's structures in JSON, with the labels that stand beside them.

The JSON is only walked: pymatgen's own decoder imports whichever module a file names.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..reading.frame_options import StressSign
from ..reading.label_keys import label_named
from ..reading.raw_frames import BadFrame, RawFrame, not_periodic
from .ase import add_column, value_text

# Where maml and atomate keep the labels.
_RESULTS = ("outputs", "output", "data")
_NAMES = {"e_fr_energy": "free_energy", "e_0_energy": "energy", "group": "config_type"}
_MOMENTS = ("magmom", "magmoms")
# maml has VASP's order: xx, yy, zz, xy, yz, zx.
_TO_VOIGT = [0, 1, 2, 4, 5, 3]
_SPACE = re.compile(r"\s*")


def claims(head: str) -> bool:
    """ASE's own JSON starts with its rows, which are numbered."""
    return head.lstrip()[:1] in ("[", "{") and not re.match(
        r'\s*\{\s*"\d+"[^}]*"(cell|ctime|calculator)"', head
    )


def read(lines: Iterable[str], name: str, elements: Sequence[str]) -> Iterator[RawFrame | BadFrame]:
    """The file holds one value, or one on each line. A frame's source has its number in place of a line's."""
    text = "".join(lines)
    end = count = 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, end = json.JSONDecoder().raw_decode(text, start)
            records = list(_records(value))
        except (ValueError, RecursionError) as error:
            raise InputError(name, f"it is not whole JSON ({error})", "Write the file again") from None
        for record in records:
            count += 1
            try:
                yield _frame_of(record, f"{name}:{count}")
            except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
                yield BadFrame(f"{name}:{count}", f"it is not a structure as pymatgen writes it ({error})")


def _is_structure(value: Any) -> bool:
    return isinstance(value, dict) and "sites" in value


def _records(value: Any) -> Iterator[dict[str, Any]]:
    if _is_structure(value):
        yield {"structure": value}
    elif isinstance(value, dict) and _is_structure(value.get("structure")):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _records(part)


def _plain(value: Any) -> Any:
    """monty wraps an array in a dictionary."""
    return value["data"] if isinstance(value, dict) and value.get("@class") == "array" else value


def _frame_of(record: dict[str, Any], source: str) -> RawFrame | BadFrame:
    results = {k: v for key in _RESULTS if isinstance(record.get(key), dict) for k, v in record[key].items()}
    # After a relaxation, the results are those of their own structure, and not of the one that went in.
    structure = results["structure"] if _is_structure(results.get("structure")) else record["structure"]
    values = {**(structure.get("properties") or {}), **record, **results}
    if "lattice" not in structure or not all(structure["lattice"].get("pbc", [True])):
        return not_periodic(source, [])
    sites = structure["sites"]
    if any(len(site["species"]) != 1 or site["species"][0].get("occu", 1) != 1 for site in sites):
        return BadFrame(source, "a site is partly occupied", "Give ordered structures", damaged=False)
    cell_A = np.array(structure["lattice"]["matrix"], float).reshape(3, 3)
    positions_A = np.array([site["abc"] for site in sites], float) @ cell_A
    frame = RawFrame(source, [str(site["species"][0]["element"]) for site in sites], cell_A, positions_A)
    for key in (sites[0].get("properties") or {}) if sites else ():
        column = [_plain((site.get("properties") or {}).get(key)) for site in sites]
        add_column(frame, "magmoms" if key in _MOMENTS else key, column)
    for key, wrapped in values.items():
        value = _plain(wrapped)
        label = label_named(key)
        if value is None or isinstance(value, dict) or key.startswith("@"):
            continue
        if label == "forces" or (key in _MOMENTS and isinstance(value, list)):
            if not add_column(frame, "magmoms" if key in _MOMENTS else key, value) and label and len(value):
                raise ValueError(f"{key} does not have one row for each site")
        elif label == "stress" and key in results and np.shape(value) == (6,):
            frame.pairs.append((key, value_text(np.array(value)[_TO_VOIGT])))
        elif not (isinstance(value, list) and any(isinstance(part, dict) for part in value)):
            frame.pairs.append(
                (key if _NAMES.get(key) in values else _NAMES.get(key, key), value_text(value))
            )
    per_atom_eV = values.get("energy_per_atom")
    if per_atom_eV is not None and not any(label_named(key) == "energy" for key, _ in frame.pairs):
        frame.pairs.append(("energy", repr(float(per_atom_eV) * len(sites))))
    # pymatgen hands VASP's numbers on as they are.
    frame.pairs.insert(0, ("stress-unit", "kbar"))
    frame.stress_sign = StressSign.pressure
    return frame
