"""An ASE calculator as a surrogate, or as the base under the fitted one."""

import dataclasses
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from ase import Atoms

from libsigio.errors import InputError
from libsigio.labelled import Labelled, stress_matrix
from libsigio.units import Floats, Ints
from sigmelt.potentials.loading import load_potential, potential_identity

from .journal import whole_lines
from .mapping import Rejection
from .relaxation import EnergyFunction
from .samples import Sample, content_digest


def _property(calculator: Any, name: str, numbers: Ints, cell_A: Floats, positions_A: Floats) -> Any:
    try:
        return calculator.get_property(name, Atoms(numbers, positions_A, cell=cell_A, pbc=True))
    except (MemoryError, OSError):
        raise
    except InputError as error:
        # A calculator's process that has died would fail every later frame too.
        if "::" in error.where:
            raise
        raise Rejection(f"the potential cannot evaluate it: {error.cause}") from None
    except Exception as error:  # calculators refuse an element with any type
        raise Rejection(f"the potential cannot evaluate it ({type(error).__name__}: {error})") from None


def energy_function(calculator: Any) -> EnergyFunction:
    return lambda *cell: float(_property(calculator, "energy", *cell))


class BasePotential:
    """The potential under a fit, if `name` gives one. Its results for the frames are kept in `store`."""

    def __init__(self, name: str | None, store: Path | None = None) -> None:
        self.identity = name and potential_identity(name)
        self._calculator, self._store = load_potential(name) if name else None, store
        self._known = dict(map(msgspec.json.decode, whole_lines(store))) if name and store else {}
        self.energy_eV: EnergyFunction = energy_function(self._calculator) if name else lambda *_: 0

    def added(self, sample: Sample) -> Sample:
        """Return the sample with the potential's labels, of the kinds that the frame has."""
        frame = sample.frame
        if self._calculator is None or sample.base:
            return sample
        cell, key = (frame.numbers, frame.cell_A, frame.positions_A), content_digest([frame], self.identity)
        if (results := self._known.pop(key, None)) is None:
            own = {
                "stress": frame.stress_eV_per_A3,
                "forces": frame.forces_eV_per_A,
                "energy": frame.energy_eV,
            }
            found = {
                name: np.array(_property(self._calculator, name, *cell), float)
                for name in own
                if own[name] is not None
            }
            if not all(np.isfinite(value).all() for value in found.values()):
                raise Rejection("the base potential's result for it is not finite")
            results = {name: value.tolist() for name, value in found.items()}
            if self._store:
                with self._store.open("ab") as stream:
                    stream.write(msgspec.json.encode([key, results]) + b"\n")
        forces = np.array(results["forces"]) if "forces" in results else None
        stress = stress_matrix(np.ravel(results["stress"])) if "stress" in results else None
        return dataclasses.replace(sample, base=Labelled(*cell, results["energy"], forces, stress))
