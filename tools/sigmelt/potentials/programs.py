"""Calculators that run a DFT program: their folder, their settings, their smearing and their failures."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from libsigio.codes import espresso, vasp
from libsigio.reading.smearing import Smearing
from libsigio.storage.files import read_text, writer_lock
from libsigio.storage.scratch import scratch_beside

from .foreign_server import check_converged, class_names, parts_of, shared_folder
from .loading import potential_identity

# These say where a calculation runs, not what it computes.
_PLACES = {"command", "directory", "label", "outdir", "pseudo_dir", "txt", "wfcdir"}
_LONGEST_SETTINGS = 4000
# Per cell. Less than this between two energies is rounding.
_SAME_EV = 1e-9
# ASE's classes for programs that smear occupations. Several give the free energy under both names.
_DFT_PROGRAMS = {
    *("Abinit", "Aims", "ASECalculator", "Castep", "CP2K", "Dftb", "ELK", "Espresso", "GPAW"),
    *("ExcitingGroundStateCalculator", "Octopus", "Onetep", "OpenMX", "Siesta", "Vasp"),
}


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

    given = (getattr(part, "parameters", None) for part in parts_of(calculator))
    if not (found := [plain(one) for one in given if isinstance(one, Mapping) and one]):
        return None
    text = msgspec.json.encode(found if len(found) > 1 else found[0], order="sorted")
    return text.decode() if len(text) < _LONGEST_SETTINGS else f"sha256:{hashlib.sha256(text).hexdigest()}"


def labeller_identity(potential: str, calculator: Any) -> str:
    """Return `potential_identity`, or the name of a factory that only sets up DFT programs.

    Their recorded settings say what they compute, and an edit that cures a failed SCF changes no energy.
    """
    programs = all(class_names(part) & _DFT_PROGRAMS for part in parts_of(calculator))
    return potential if programs and settings_of(calculator) else potential_identity(potential)


@contextmanager
def own_folder(calculator: Any) -> Iterator[None]:
    """Keep other jobs from the program's files: two that shared them would read each other's results."""
    with ExitStack() as stack:
        shared = set(getattr(calculator, "remote_folders", []))
        for part in parts_of(calculator):
            if not (folder := shared_folder(part)):
                continue
            Path(folder).mkdir(parents=True, exist_ok=True)
            if "Espresso" in class_names(part):
                _anchor_pseudopotentials(part, Path(folder))
            if class_names(part) & {"Espresso", "Vasp"}:
                part.directory = stack.enter_context(scratch_beside(Path(folder) / "calculation"))
            else:
                # Another program's settings may name files in its folder, so it stays there.
                shared.add(folder)
        for folder in sorted(shared):
            Path(folder).mkdir(parents=True, exist_ok=True)
            stack.enter_context(writer_lock(Path(folder) / "calculation", queue=True))
        yield


def _anchor_pseudopotentials(calculator: Any, folder: Path) -> None:
    calculator.profile.pseudo_dir = str(folder / calculator.profile.pseudo_dir)
    given = calculator.parameters.get("input_data", {})
    for section in (calculator.parameters, given, given.get("control", {}), given.get("CONTROL", {})):
        if "pseudo_dir" in section:
            section["pseudo_dir"] = str(folder / section["pseudo_dir"])


def smearing_after(calculator: Any, energy_eV: float, free_energy_eV: float) -> Smearing | None:
    """Return the smearing of the last calculation, if it had any. Raise if its SCF did not converge."""
    check_converged(calculator)
    parts = parts_of(calculator)
    # A wrapper that passes on only `energy` has lost the free energy.
    for part in parts if "free_energy" in calculator.implemented_properties else []:
        if "Espresso" in class_names(part):
            texts = (read_text(Path(part.directory) / name) for name in (espresso.INPUT, espresso.OUTPUT))
            return espresso.read_smearing(next(texts), next(texts), free_energy_eV)
        if "Vasp" in class_names(part):
            outcar = read_text(Path(part.directory) / vasp.OUTPUT)
            return vasp.read_smearing(outcar, part.float_params["sigma"], energy_eV)
    sigma0_eV = energy_eV if abs(free_energy_eV - energy_eV) > _SAME_EV else None
    if temperature_K := getattr(calculator, "electronic_temperature_K", None):
        return Smearing(temperature_K, sigma0_eV and 2 * (free_energy_eV - sigma0_eV), sigma0_eV)
    classes = getattr(calculator, "remote_classes", set()).union(*map(class_names, parts))
    return Smearing(sigma0_eV=sigma0_eV) if sigma0_eV is not None or classes & _DFT_PROGRAMS else None


def reason_of_failure(calculator: Any) -> str | None:
    """Return the program's own words, where ASE would give only an exit status."""
    for part in parts_of(calculator):
        if "Espresso" in class_names(part):
            with suppress(OSError):
                folder = Path(part.directory)
                errors = " ".join(read_text(folder / espresso.ERRORS).split())[:300]
                if reason := espresso.read_failure(read_text(folder / espresso.OUTPUT)) or errors:
                    return f"pw.x stopped: {reason}"
    return None
