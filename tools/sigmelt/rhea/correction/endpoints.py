"""The ends of a correction, by any potential: the frame as given, its ideal cell and its relaxed one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from libsigio.labelled import Labelled

from ..lattice.mapping import Rejection
from ..lattice.relaxation import Potential, check_on_lattice, relax
from ..lattice.samples import Sample
from ..lattice.volume_scan import EnergyFunction, IdealCell, scan_volume

# The softest force constant and elastic constant (times the volume per atom) to expect of a metal.
_SOFT_EV_PER_A2 = 2.0
_SOFT_EV = 3.0
# A frame that even so soft a metal could lower by less, per atom, is relaxed already. That allows RMS forces
# of 0.03 eV/Å or a stress of 0.3 GPa, which are the usual limits at which a DFT relaxation stops.
_AT_REST_EV = 2e-4


@dataclass(frozen=True)
class RelaxationEnergy:
    """How far the relaxed cell lies below the frame, per atom, with one standard error."""

    energy_eV: float
    error_eV: float | None = None
    # What would make the error smaller.
    remedy: str = "add frames like it"


@dataclass(frozen=True)
class Correction:
    """What a surrogate says of a frame. Energies are per atom."""

    # The frame's energy less its ideal cell's.
    energy_eV: float
    ideal: IdealCell
    # It returns the way to the relaxed cell, or raises Rejection. That costs more than all the rest.
    to_relaxed: Callable[[], RelaxationEnergy]
    error_eV: float | None = None
    fold: int | None = None
    # The frame's DFT energy less the surrogate's, if that makes the frame an outlier.
    misfit_eV: float | None = None
    outlier: bool | None = None
    # What would make the error smaller.
    remedy: str = ""


class Surrogate(Protocol):
    name: str

    def to_lattice(self, sample: Sample) -> Correction:
        """Return the way from the frame to its ideal cell, or raise Rejection."""


class PlainSurrogate:
    """A potential that is used as it is."""

    def __init__(self, energy_eV: EnergyFunction, potential: Potential, name: str) -> None:
        self.name = name
        self._energy_eV = energy_eV
        self._potential = potential
        self._ideal: dict[str, IdealCell] = {}
        self._gains_eV: dict[str, float | str] = {}

    def to_lattice(self, sample: Sample) -> Correction:
        """Return the potential's own difference, which has no error estimate."""
        frame = sample.frame
        mapped = sample.mapped
        key = sample.pattern.key
        given_eV = self._energy_eV(frame.numbers, frame.cell_A, frame.positions_A) / len(frame.numbers)
        if not math.isfinite(given_eV):
            raise Rejection("the surrogate's energy for it is not finite")
        if key not in self._ideal:
            self._ideal[key] = scan_volume(mapped.decoration, self._energy_eV, mapped.a_A, mapped.c_over_a)
        ideal = self._ideal[key]
        energy_eV = given_eV - ideal.energy_eV_per_atom
        return Correction(energy_eV, ideal, partial(self._to_relaxed, sample, ideal, energy_eV))

    def _to_relaxed(self, sample: Sample, ideal: IdealCell, to_ideal_eV: float) -> RelaxationEnergy:
        """Return the correction plus what the potential gains by relaxing the ideal cell."""
        if (key := sample.pattern.key) not in self._gains_eV:
            try:
                relaxed = relax(sample.mapped.decoration, self._potential, ideal)
                gain_eV = ideal.energy_eV_per_atom - relaxed.energy_eV_per_atom
                self._gains_eV[key] = gain_eV * relaxed.has_moved
            except Rejection as reason:
                self._gains_eV[key] = str(reason)
        if isinstance(found := self._gains_eV[key], str):
            raise Rejection(found)
        return RelaxationEnergy(to_ideal_eV + found)


def shown_gain_eV(frame: Labelled, at_its_volume: bool = False) -> float:
    """Return the most that relaxing could lower the frame, per atom, by the forces and stress that it has."""
    gain_eV = 0.0
    if frame.forces_eV_per_A is not None:
        gain_eV += np.nansum(np.square(frame.forces_eV_per_A)) / len(frame.numbers) / _SOFT_EV_PER_A2 / 2
    if frame.stress_eV_per_A3 is not None:
        virial_eV = frame.stress_eV_per_A3 * frame.volume_A3 / len(frame.numbers)
        virial_eV = virial_eV - at_its_volume * np.trace(virial_eV) / 3 * np.eye(3)
        gain_eV += np.square(virial_eV).sum() / _SOFT_EV / 2
    return float(gain_eV)


def relaxation_at_rest(sample: Sample, correction: Correction) -> RelaxationEnergy | None:
    """Return the drop where the frame's own forces and stress settle it, and else None.

    Raises Rejection for a frame that has relaxed off its lattice.
    """
    mapped = sample.mapped
    if sample.frame.stress_eV_per_A3 is None or not sample.frame.has_forces.all():
        return None
    if mapped.is_ideal and shown_gain_eV(sample.frame, at_its_volume=True) < _AT_REST_EV / 100:
        # Only symmetry makes them vanish so exactly, and it does at every volume.
        return RelaxationEnergy(correction.energy_eV, correction.error_eV)
    if (gain_eV := shown_gain_eV(sample.frame)) > _AT_REST_EV:
        return None
    check_on_lattice(mapped.displacements_A / mapped.spacing_A, mapped.shear, mapped.decoration.lattice.name)
    return RelaxationEnergy(0, gain_eV)
