"""The units that a frame states, in a key such as `energy-unit=hartree` or a name such as `stress_GPa`."""

import re
from collections.abc import Collection
from functools import lru_cache

from ..units import BOHR_A, GPA_EV_PER_A3, HARTREE_EV, RYDBERG_EV

_KJ_PER_MOL_EV = 1 / 96.48533212
_ENERGIES_EV = {
    "ev": 1.0,
    "mev": 1e-3,
    **dict.fromkeys(["hartree", "ha", "eh"], HARTREE_EV),
    **dict.fromkeys(["rydberg", "ry", "ryd"], RYDBERG_EV),
    "kj/mol": _KJ_PER_MOL_EV,
    "kcal/mol": 4.184 * _KJ_PER_MOL_EV,
}
_LENGTHS_A = {**dict.fromkeys(["a", "å", "ang", "angstrom"], 1.0), "nm": 10.0, "bohr": BOHR_A, "a0": BOHR_A}
_PRESSURES_GPA = {"gpa": 1.0, "mpa": 1e-3, "pa": 1e-9, "kbar": 0.1, "kb": 0.1, "bar": 1e-4, "atm": 1.01325e-4}


def _per_length(power: int) -> dict[str, float]:
    return {
        f"{energy}/{length}{power if power > 1 else ''}": size_eV / size_A**power
        for energy, size_eV in _ENERGIES_EV.items()
        for length, size_A in {**_LENGTHS_A, "au": BOHR_A}.items()
    }


_SIZES = {
    "length": _LENGTHS_A | {"au": BOHR_A},
    "energy": _ENERGIES_EV | {"au": HARTREE_EV},
    "force": _per_length(1) | {"au": HARTREE_EV / BOHR_A},
    "stress": _per_length(3)
    | {name: size * GPA_EV_PER_A3 for name, size in _PRESSURES_GPA.items()}
    | {"au": HARTREE_EV / BOHR_A**3},
}
_SIZES["virial"] = _SIZES["energy"]
_QUANTITIES = {
    "length": "length|distance|pos|positions?|coordinates?",
    "energy": "energy|energies",
    "force": "forces?",
    "stress": "stress|stresses",
    "virial": "virials?",
}


def size_of(unit: str, quantity: str) -> float:
    """Return the unit in eV and Å. Raises ValueError if it is not one of that quantity."""
    if (size := _size(unit, quantity)) is None:
        raise ValueError(f"{unit[:40]!r} is not a known unit of {quantity}")
    return size


@lru_cache(256)
def _size(unit: str, quantity: str) -> float | None:
    spelt = re.sub(r"mol[\s*]+(?=\w)", "mol/", unit.lower().replace("³", "3"))
    plain = re.sub(r"[\s^*().]", "", spelt).replace("_per_", "/").replace("_", "/")
    return _SIZES[quantity].get(re.sub(r"(hartree|rydberg|angstrom|bohr|bar)s", r"\1", plain))


@lru_cache(256)
def size_in_name(name: str, quantity: str) -> float | None:
    """Return the unit in which a key's name ends, in eV and Å."""
    endings = (name[found.end() :] for found in re.finditer("[_-]", name))
    return next(filter(None, (_size(ending, quantity) for ending in endings)), None)


@lru_cache(1024)
def _quantity_of(key: str) -> str | None:
    found = re.fullmatch(r"(?:\w+_)?([a-z]+)[_-]units?|units?[_-]([a-z]+)", key.lower())
    word = found and (found[1] or found[2])
    return next((name for name, words in _QUANTITIES.items() if word and re.fullmatch(words, word)), None)


def take_stated(keys: dict[str, str], quantities: Collection[str]) -> dict[str, float]:
    """Remove the keys that state the units of these quantities, and return the units in eV and Å."""
    stated = [(key, quantity) for key in keys if (quantity := _quantity_of(key)) and quantity in quantities]
    return {quantity: size_of(keys.pop(key), quantity) for key, quantity in stated}
