"""How labelled frames are to be read, and the options that every command which reads them takes."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from typing import Annotated, Any, NamedTuple

import typer

from ..cli import Elements, EnergyKey, ForcesKey, Partial, StressKey, symbols_of


class StressUnit(StrEnum):
    eV_per_A3 = "eV/A3"
    GPa = "GPa"
    kbar = "kbar"
    bar = "bar"
    atm = "atm"
    Pa = "Pa"
    hartree_per_bohr3 = "Ha/bohr3"
    rydberg_per_bohr3 = "Ry/bohr3"
    # The stress times the cell's volume, as a virial is.
    eV = "eV"


class StressSign(StrEnum):
    """What a positive number means."""

    tension = "tension"
    pressure = "pressure"


class LabelKeys(NamedTuple):
    """The user's choice among several candidates. None finds the one there is, and "none" takes nothing."""

    energy: str | None = None
    forces: str | None = None
    stress: str | None = None
    # Where occupations were smeared and no key is chosen: the free energy, whose gradient the forces are,
    # or else the energy extrapolated to no smearing.
    free: bool = False
    # The elements of numbered types, from the format's first type on.
    elements: tuple[str, ...] = ()
    # What the file's numbers are, whatever their key is called. None goes by the key.
    stress_unit: StressUnit | None = None
    stress_sign: StressSign | None = None
    # A file that is cut off, at or within a frame, is no fault.
    partial: bool = False


def _keys_of(
    energy_key: EnergyKey = None,
    forces_key: ForcesKey = None,
    stress_key: StressKey = None,
    elements: Elements = None,
    stress_unit: Annotated[
        StressUnit | None,
        typer.Option(
            metavar="UNIT",
            case_sensitive=False,
            help=f"Give the unit of a data set's stress: {', '.join(StressUnit)} (per cell)."
            "  [default: eV/A3]",
        ),
    ] = None,
    stress_sign: Annotated[
        StressSign | None,
        typer.Option(
            case_sensitive=False, help="Say what a positive stress means in a data set.  [default: tension]"
        ),
    ] = None,
    partial: Partial = False,
) -> LabelKeys:
    symbols = symbols_of(elements)
    return LabelKeys(energy_key, forces_key, stress_key, True, symbols, stress_unit, stress_sign, partial)


def reads_frames[T](main: Callable[..., T]) -> Callable[..., T]:
    """Give a command the options for reading in place of its parameter `keys`, which takes free energies."""
    options = inspect.signature(_keys_of).parameters

    @wraps(main)
    def command(*arguments: Any, **given: Any) -> T:
        keys = _keys_of(**{name: given.pop(name) for name in options if name in given})
        return main(*arguments, keys=keys, **given)

    own = inspect.signature(main)
    parameters = [
        parameter
        for name, declared in own.parameters.items()
        for parameter in (options.values() if name == "keys" else [declared])
    ]
    command.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    return command
