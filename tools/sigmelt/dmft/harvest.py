"""A finished run as a labelled frame (`dmft-labels/1`)."""

from pathlib import Path

from libsigio.codes.registry import load_code
from libsigio.dmft.dft_settings import DftSettings, join_state
from libsigio.errors import InputError
from libsigio.frames import format_frame
from libsigio.state import describe, state_of, temperature_K
from libsigio.structure import Structure, structure_hash
from libsigio.version import VERSION

from .verdicts import Assessed

LABELS_FORMAT = "dmft-labels/1"


def labelled_frame(path: Path, run: Assessed, supplied: Structure | None = None) -> str:
    """Return extended XYZ. `supplied` is the structure for a code that stores none."""
    verdict = run.verdict
    setup = run.setup
    labels = load_code(verdict.code).read_labels(path)
    if labels.structure and supplied and structure_hash(labels.structure) != structure_hash(supplied):
        raise InputError(
            path, "the run has its own structure, and it is not the one given", "Leave out --structure"
        )
    if (structure := labels.structure or supplied) is None:
        raise InputError(path, "the run does not store its structure", "Give it with --structure")
    dft = (setup and setup.dft) or DftSettings()
    keys = {
        "format": LABELS_FORMAT,
        "id": verdict.id,
        "source": verdict.source,
        "structure_hash": structure_hash(structure),
        "energy": labels.energy_eV,
        "energy_kind": labels.energy_kind,
        **labels.other_energies_eV,
        "electronic_temperature_K": round(temperature_K(setup.beta_per_eV), 2)
        if setup and setup.beta_per_eV
        else None,
        "labelled_by": f"{verdict.code} DFT+DMFT",
        "state": join_state(describe(state_of(setup)), dft.values) if setup else None,
        "kpoint_spacing_per_A": dft.kpoint_spacing_per_A,
        "mu_eV": verdict.mu_eV,
        "converged": "T" if verdict.converged else "F",
        "solves": verdict.solves,
        "forces_note": labels.forces_note,
        "written_by": f"dmft-labels {VERSION}",
    }
    return format_frame(structure, keys, labels.forces_eV_per_A)
