"""The two ends of a correction, by any energy function."""

import math
from dataclasses import dataclass
from typing import Protocol

from ..lattice.mapping import Rejection
from ..lattice.relaxation import EnergyFunction, Relaxed, relax
from ..lattice.samples import Sample


@dataclass(frozen=True)
class Bridge:
    """A surrogate's energies per atom, for the frame as given and for its ideal cell."""

    given_eV: float
    ideal: Relaxed
    error_eV: float | None = None
    fold: int | None = None
    outlier: bool | None = None
    # What would make the error smaller.
    remedy: str = ""


class Surrogate(Protocol):
    name: str

    def bridge(self, sample: Sample) -> Bridge:
        """Raises Rejection."""


class PlainSurrogate:
    """A potential that is used as it is."""

    def __init__(self, energy_eV: EnergyFunction, name: str) -> None:
        self.name = name
        self._energy_eV = energy_eV
        self._ideal: dict[str, Relaxed] = {}

    def bridge(self, sample: Sample) -> Bridge:
        frame = sample.frame
        mapped = sample.mapped
        key = sample.pattern.key
        given_eV = self._energy_eV(frame.numbers, frame.cell_A, frame.positions_A) / len(frame.numbers)
        if not math.isfinite(given_eV):
            raise Rejection("the surrogate's energy for it is not finite")
        if key not in self._ideal:
            self._ideal[key] = relax(mapped.decoration, self._energy_eV, mapped.a_A, mapped.c_over_a)
        return Bridge(given_eV, self._ideal[key])
