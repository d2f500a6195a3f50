"""Calculators that run a DFT program: their folder, their settings, their smearing and their failures."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from ase.calculators.calculator import CalculationFailed

from libsigio.codes import espresso, vasp
from libsigio.files import read_text, writer_lock
from libsigio.scratch import scratch_beside
from libsigio.smearing import Smearing

# These say where a calculation runs, not what it computes.
_PLACES = {"command", "directory", "label", "outdir", "pseudo_dir", "txt", "wfcdir"}
_LONGEST_SETTINGS = 4000
# Per cell. Less than this between two energies is rounding.
_SAME_EV = 1e-9


def _is(calculator: Any, *class_names: str) -> bool:
    """By name, as importing ASE's modules for the programs would slow every command."""
    return any(kind.__name__ in class_names for kind in type(calculator).__mro__)


def settings_of(calculator: Any) -> str | None:
    """Return the calculator's parameters as JSON, or their hash if they are long."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): plain(part) for key, part in value.items() if str(key).lower() not in _PLACES}
        if hasattr(value, "tolist"):
            return value.tolist()
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, Path):
            return value.name
        return value if isinstance(value, str | int | float | None) else type(value).__name__

    parameters = getattr(calculator, "parameters", None)
    if not (isinstance(parameters, Mapping) and parameters):
        return None
    text = msgspec.json.encode(plain(parameters), order="sorted")
    return text.decode() if len(text) < _LONGEST_SETTINGS else f"sha256:{hashlib.sha256(text).hexdigest()}"


@contextmanager
def own_folder(calculator: Any) -> Iterator[None]:
    """Keep other jobs from the program's files: two that shared them would read each other's results."""
    if not _is(calculator, "Vasp", "FileIOCalculator", "GenericFileIOCalculator"):
        yield
        return
    folder = Path(calculator.directory).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if not _is(calculator, "Espresso", "Vasp"):
        # Another program's settings may name files in its folder, so it stays there.
        with writer_lock(folder / type(calculator).__name__):
            yield
        return
    if _is(calculator, "Espresso"):
        calculator.profile.pseudo_dir = str(folder / calculator.profile.pseudo_dir)
        given = calculator.parameters.get("input_data", {})
        for section in (calculator.parameters, given, given.get("control", {}), given.get("CONTROL", {})):
            if "pseudo_dir" in section:
                section["pseudo_dir"] = str(folder / section["pseudo_dir"])
    with scratch_beside(folder / "calculation") as private:
        calculator.directory = private
        yield


def smearing_after(calculator: Any, energy_eV: float, free_energy_eV: float) -> Smearing | None:
    """Return the smearing of the last calculation, if it had any. Raise if its SCF did not converge."""
    if _is(calculator, "Espresso"):
        texts = (read_text(Path(calculator.directory) / name) for name in (espresso.INPUT, espresso.OUTPUT))
        return espresso.read_smearing(next(texts), next(texts), free_energy_eV)
    if _is(calculator, "Vasp"):
        if not calculator.converged:
            raise CalculationFailed("VASP's SCF did not reach EDIFF")
        outcar = read_text(Path(calculator.directory) / vasp.OUTPUT)
        return vasp.read_smearing(outcar, calculator.float_params["sigma"], energy_eV)
    differ = abs(free_energy_eV - energy_eV) > _SAME_EV
    if temperature_K := getattr(calculator, "electronic_temperature_K", None):
        if not differ:
            return Smearing(temperature_K)
        return Smearing(temperature_K, 2 * (free_energy_eV - energy_eV), energy_eV)
    return Smearing(sigma0_eV=energy_eV) if differ else None


def reason_of_failure(calculator: Any) -> str | None:
    """Return the program's own words, where ASE would give only an exit status."""
    if _is(calculator, "Espresso"):
        with suppress(OSError):
            folder = Path(calculator.directory)
            errors = " ".join(read_text(folder / espresso.ERRORS).split())[:300]
            if reason := espresso.read_failure(read_text(folder / espresso.OUTPUT)) or errors:
                return f"pw.x stopped: {reason}"
    return None
