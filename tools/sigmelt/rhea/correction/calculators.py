"""An ASE calculator as a surrogate, or as the base under the fitted one."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from ase import Atoms

from libsigio.errors import InputError
from libsigio.labelled import MAX_LABEL, Labelled
from libsigio.reading.label_keys import stress_matrix
from libsigio.storage.files import append_bytes
from libsigio.storage.journal import damaged, whole_lines
from libsigio.units import Floats, Ints
from sigmelt.potentials.foreign import ProcessEnded
from sigmelt.potentials.labelling import failures_as_errors
from sigmelt.potentials.loading import load_potential, potential_identity

from ..lattice.mapping import Rejection
from ..lattice.relaxation import Potential
from ..lattice.samples import content_digest
from ..lattice.volume_scan import EnergyFunction


def _property(calculator: Any, name: str, numbers: Ints, cell_A: Floats, positions_A: Floats) -> Any:
    try:
        with failures_as_errors(calculator, "structure", OSError):
            return calculator.get_property(name, Atoms(numbers, positions_A, cell=cell_A, pbc=True))
    except ProcessEnded:  # not the frame's fault, so it must not be recorded as its reason
        raise
    except InputError as error:
        raise Rejection(f"the potential cannot evaluate it: {error.cause}") from None


def energy_function(calculator: Any) -> EnergyFunction:
    """Return the calculator's energy in eV as a function, which raises Rejection where it fails."""
    return lambda *cell: float(_property(calculator, "energy", *cell))


def potential_of(calculator: Any) -> Potential:
    """Return the calculator's energy, forces and virial as a function, which raises Rejection likewise."""

    def evaluate(numbers: Ints, cell_A: Floats, positions_A: Floats) -> tuple[float, Floats, Floats]:
        # Asked for the stress first, most calculators give all three in one pass.
        stress, forces, energy_eV = (
            np.array(_property(calculator, name, numbers, cell_A, positions_A), float)
            for name in ("stress", "forces", "energy")
        )
        return float(energy_eV), forces, stress_matrix(stress.ravel()) * abs(np.linalg.det(cell_A))

    return evaluate


_SHAPES = {"energy": (), "forces": (-1, 3), "stress": (-1,)}
_Number = Annotated[float, msgspec.Meta(gt=-MAX_LABEL, lt=MAX_LABEL)]


class _Results(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    energy: _Number
    forces: list[tuple[_Number, _Number, _Number]] | None = None
    stress: Annotated[list[_Number], msgspec.Meta(min_length=6, max_length=9)] | None = None


def _stored_results(path: Path) -> dict[str, _Results]:
    try:
        return dict(map(msgspec.json.Decoder(tuple[str, _Results]).decode, whole_lines(path)))
    except ValueError, RecursionError:
        raise damaged(path) from None


class BasePotential:
    """The potential under a fit, if `name` gives one. Its results for the frames are kept in `store`."""

    def __init__(self, name: str | None, store: Path | None = None) -> None:
        self.identity = name and potential_identity(name)
        self._calculator = load_potential(name) if name else None
        self._store = store
        self._known = _stored_results(store) if name and store else {}
        self.energy_eV: EnergyFunction = energy_function(self._calculator) if name else lambda *_: 0
        self.potential = potential_of(self._calculator) if name else None

    def labelled(self, frame: Labelled) -> Labelled | None:
        """Return the frame with the potential's labels, of the kinds that it has. None if there is none."""
        if self._calculator is None:
            return None
        cell = (frame.numbers, frame.cell_A, frame.positions_A)
        key = content_digest([frame], self.identity)
        if (results := self._known.get(key)) is None:
            results = self._known[key] = self._computed(frame)
            if self._store:
                append_bytes(self._store, msgspec.json.encode([key, results]) + b"\n")
        forces = None if results.forces is None else np.array(results.forces)
        stress = None if results.stress is None else stress_matrix(np.array(results.stress))
        return Labelled(*cell, results.energy, forces, stress)

    def _computed(self, frame: Labelled) -> _Results:
        cell = frame.numbers, frame.cell_A, frame.positions_A
        own = {"stress": frame.stress_eV_per_A3, "forces": frame.forces_eV_per_A, "energy": frame.energy_eV}
        found = {
            name: np.array(_property(self._calculator, name, *cell), float).reshape(_SHAPES[name]).tolist()
            for name in own
            if own[name] is not None or name == "energy"
        }
        try:
            return msgspec.convert(found, _Results)
        except msgspec.ValidationError:
            raise Rejection("the base potential's result for it is not finite") from None
