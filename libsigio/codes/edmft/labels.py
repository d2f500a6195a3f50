"""The final energies of a run, and its forces where they are complete."""

from pathlib import Path

from ...dmft.runs import Labels
from ...errors import InputError
from ...units import RYDBERG_EV, Floats
from ..wien2k import Crystal, read_last_step, read_struct
from .folder import SCF, case_file, kind_of, plain_name
from .history import find_log, read_jobs

_LAST_DIGIT_EV = 1e-6 * RYDBERG_EV


def read_labels(path: Path) -> Labels:
    """Return the last solve's energies in eV per cell, and its forces in eV/Å if they are complete."""
    is_scf = path.is_file() and kind_of(path) == SCF
    log = find_log(path.parent if is_scf else path)
    if not log.exists():
        cause = "there is no info.iterate here, so no results of a DMFT run"
        raise InputError(path, cause, "Name the folder of a finished eDMFT run")
    rows = [row for cycles in read_jobs(log) for row in cycles.values() if row.solved]
    if not rows or not rows[-1].finite:
        cause = "its last energy is not finite" if rows else "it has no results of an impurity solve yet"
        raise InputError(log, cause, "Run the job until it converges")
    total_eV, from_impurity_eV, from_phi_eV = rows[-1].energies_eV
    struct = case_file(log.parent, "struct") if plain_name(log) == "info.iterate" else None
    crystal = read_struct(struct) if struct else None
    free_energies_eV = {
        "free_energy_without_impurity_entropy_eV": from_impurity_eV,
        "free_energy_without_impurity_entropy_from_phi_eV": from_phi_eV,
    }
    forces, note = _forces(crystal, total_eV)
    return Labels(
        crystal.structure if crystal else None, total_eV, "internal", forces, note, free_energies_eV
    )


def _forces(crystal: Crystal | None, energy_eV: float) -> tuple[Floats | None, str | None]:
    if not crystal or not (scf := case_file(crystal.path.parent, "scf")):
        return None, "the run's case.struct or case.scf is missing"
    step = read_last_step(scf, crystal)
    if step is None or abs(step.energy_eV - energy_eV) > _LAST_DIGIT_EV:
        return (
            None,
            f"{scf.name} does not end with the step that gave the energy; a restart deletes that file",
        )
    gradient = "these forces are the gradient of the free energy, not of the internal energy"
    return step.forces_eV_per_A, step.forces_note or gradient
