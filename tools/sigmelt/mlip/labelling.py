"""A frame with a potential's labels in place of its own."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator, PropertyNotImplementedError

from libsigio.errors import InputError
from libsigio.labelled import Labelled
from sigmelt.potentials.engine import Engine
from sigmelt.potentials.neighbours import check_apart


def relabelled(frame: Labelled, calculator: BaseCalculator) -> Labelled:
    """Return the frame with the calculator's energy, and its forces and stress if it has them."""
    atoms = Atoms(frame.numbers, frame.positions_A, cell=frame.cell_A, pbc=True, calculator=calculator)
    forces = stress = None
    try:
        if not isinstance(calculator, Engine):
            check_apart(frame.positions_A, frame.cell_A)
        # Most calculators give the rest for free with the first of these.
        with suppress(PropertyNotImplementedError):
            stress = atoms.get_stress(voigt=False)
        with suppress(PropertyNotImplementedError):
            forces = atoms.get_forces()
        energy_eV = float(atoms.get_potential_energy())
    except InputError as error:
        raise InputError(frame.where, error.cause, error.remedy) from None
    except Exception as error:
        if isinstance(calculator, Engine):
            raise
        cause = f"the calculator failed ({type(error).__name__}: {error})"
        raise InputError(frame.where, cause, "Check that it covers these elements and this cell") from None
    if not all(np.isfinite(value).all() for value in (energy_eV, forces, stress) if value is not None):
        raise InputError(frame.where, "the potential gives a value that is not finite", "Check the structure")
    return replace(frame, energy_eV=energy_eV, forces_eV_per_A=forces, stress_eV_per_A3=stress, flaw=None)
