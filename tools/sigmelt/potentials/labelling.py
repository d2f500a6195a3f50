"""A frame with a potential's labels in place of its own."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator, PropertyNotImplementedError

from libsigio.errors import InputError
from libsigio.labelled import Labelled, format_labelled
from libsigio.version import VERSION

from .engine import Engine
from .foreign import ProcessEnded
from .loading import potential_identity, potential_name
from .neighbours import check_apart

LABELS_FORMAT = "mlip-labels/1"
# Keys and columns that are results of the old calculation, or describe it.
_STALE = re.compile(
    r"(.*_)?(energy|energies|entropy|stress|stresses|virials?|forces?)([_:].*)?"
    r"|electronic_temperature_k|state|mu_ev|converged|solves|galitskii_migdal|static_pressure_gpa",
    re.IGNORECASE,
)


@contextmanager
def failures_as_errors(calculator: BaseCalculator, where: str, *own: type[Exception]) -> Iterator[None]:
    """Turn what the calculator raises into an InputError about `where`. The caller's `own` errors pass."""
    # The first two say nothing of the structure.
    passing: tuple[type[Exception], ...] = (ProcessEnded, MemoryError, *own)
    try:
        yield
    except passing:
        raise
    except InputError as error:
        raise InputError(where, error.cause, error.remedy) from None
    except Exception as error:  # the user's code fails with any type
        if isinstance(calculator, Engine):
            raise
        cause = f"the calculator failed ({type(error).__name__}: {error})"
        raise InputError(where, cause, "Check that it covers these elements and this cell") from None


def relabelled(frame: Labelled, calculator: BaseCalculator) -> Labelled:
    """Return the frame with the calculator's energy, and its forces and stress if it has them."""
    atoms = Atoms(frame.numbers, frame.positions_A, cell=frame.cell_A, pbc=True, calculator=calculator)
    forces = stress = None
    with failures_as_errors(calculator, frame.where):
        if not isinstance(calculator, Engine):
            check_apart(frame.positions_A, frame.cell_A)
        # Most calculators give the rest for free with the first of these.
        with suppress(PropertyNotImplementedError):
            stress = atoms.get_stress(voigt=False)
        with suppress(PropertyNotImplementedError):
            forces = atoms.get_forces()
        energy_eV = float(atoms.get_potential_energy())
    if not all(np.isfinite(value).all() for value in (energy_eV, forces, stress) if value is not None):
        raise InputError(frame.where, "the potential gives a value that is not finite", "Check the structure")
    info = {key: value for key, value in frame.info.items() if not _STALE.fullmatch(key)}
    columns = {name: words for name, words in frame.columns.items() if not _STALE.fullmatch(name)}
    bare = replace(frame, info=info, columns=columns, energy_key=None, flaw=None)
    return replace(bare, energy_eV=energy_eV, forces_eV_per_A=forces, stress_eV_per_A3=stress)


def signature_of(potential: str, tool: str) -> dict[str, str]:
    """Return the keys that say who made a frame's labels."""
    return {
        "format": LABELS_FORMAT,
        "energy_kind": "potential",
        "labelled_by": potential_name(potential),
        "potential_identity": potential_identity(potential),
        "written_by": f"{tool} {VERSION}",
    }


def formatted(frame: Labelled, signature: Mapping[str, str]) -> str:
    """Return a relabelled frame as extended XYZ."""
    keys = {
        "source": frame.info.get("source", frame.source),
        "structure_hash": frame.structure_hash,
        **signature,
    }
    return format_labelled(frame, keys)
