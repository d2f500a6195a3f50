"""The static equation of state: a frame scaled equally in all directions, with nothing relaxed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from ase.units import GPa

from libsigio.labelled import Labelled
from libsigio.units import Floats

_DEFAULT_RANGE = (0.85, 1.15)
# Relative, for differences in volume: far above single precision's noise, and the error is of its square.
_STEP = 1e-3


@dataclass(frozen=True)
class Minimum:
    """The state at zero pressure."""

    volume_A3_per_atom: float
    energy_eV_per_atom: float
    bulk_modulus_GPa: float


@dataclass(frozen=True)
class Curve:
    """One frame's equation of state. The arrays have shape (n_volumes,)."""

    name: str
    volumes_A3_per_atom: Floats
    energies_eV_per_atom: Floats
    pressures_GPa: Floats
    minimum: Minimum | None


def equation_of_state(
    frame: Labelled, relabelled: Callable[[Labelled], Labelled], volumes_A3: Floats
) -> tuple[Curve, list[Labelled]]:
    """Return the curve, and the labelled frame at each of `volumes_A3`, which are per atom and rising.

    The pressure is −tr(stress)/3, or else −dE/dV by central differences. The bulk modulus is −V dP/dV at zero
    pressure.
    """

    @cache
    def at(volume_A3: float) -> Labelled:
        stretch = (volume_A3 * len(frame.numbers) / frame.volume_A3) ** (1 / 3)
        scaled = replace(frame, cell_A=frame.cell_A * stretch, positions_A=frame.positions_A * stretch)
        return relabelled(scaled)

    def energy_eV(volume_A3: float) -> float:
        return (at(volume_A3).energy_eV or 0.0) / len(frame.numbers)

    def pressure_GPa(volume_A3: float) -> float:
        if (stress := at(volume_A3).stress_eV_per_A3) is not None:
            return float(-stress.trace() / 3 / GPa)
        step_A3 = _STEP * volume_A3
        return float((energy_eV(volume_A3 - step_A3) - energy_eV(volume_A3 + step_A3)) / (2 * step_A3) / GPa)

    frames = []
    rows = []
    for number, volume_A3 in enumerate(volumes_A3.tolist()):
        scaled = at(volume_A3)
        energy = energy_eV(volume_A3)
        pressure = pressure_GPa(volume_A3)
        info = {
            **scaled.info,
            "volume_A3_per_atom": f"{volume_A3:.10g}",
            "static_pressure_GPa": f"{pressure:.10g}",
        }
        frames.append(replace(scaled, id=f"{frame.id}-v{number}", info=info))
        rows.append((energy, pressure))
    energies_eV, pressures_GPa = np.transpose(rows)
    minimum = None
    crossings = np.flatnonzero((pressures_GPa[:-1] > 0) & (pressures_GPa[1:] <= 0))
    if len(crossings):
        from scipy.optimize import brentq

        # Found on the potential itself: a fitted form would bias it by how wide the range is.
        lowest = crossings[energies_eV[crossings].argmin()]
        volume_A3 = brentq(pressure_GPa, *volumes_A3[lowest : lowest + 2], rtol=1e-8)
        drop_GPa = pressure_GPa(volume_A3 * (1 - _STEP)) - pressure_GPa(volume_A3 * (1 + _STEP))
        minimum = Minimum(volume_A3, energy_eV(volume_A3), drop_GPa / (2 * _STEP))
    return Curve(frame.where, volumes_A3, energies_eV, pressures_GPa, minimum), frames


class Curves:
    """The equations of state of many frames, for mlip-eval."""

    def __init__(
        self, relabelled: Callable[[Labelled], Labelled], range_A3: tuple[float, float] | None, points: int
    ) -> None:
        self._relabelled = relabelled
        self._range_A3 = range_A3
        self._points = points
        self._curves: list[Curve] = []

    def label(self, frame: Labelled) -> list[Labelled]:
        """Return the frame scaled to each volume and labelled, and keep its curve."""
        first, last = self._range_A3 or np.multiply(_DEFAULT_RANGE, frame.volume_A3 / len(frame.numbers))
        curve, frames = equation_of_state(frame, self._relabelled, np.linspace(first, last, self._points))
        self._curves.append(curve)
        return frames

    def report(self) -> Iterator[str]:
        """Yield each curve as a table of text, with its minimum."""
        for curve in self._curves:
            lines = [f"equation of state of {curve.name}:", f"{'Å³/atom':>11} {'eV/atom':>13} {'GPa':>11}"]
            for row in zip(
                curve.volumes_A3_per_atom, curve.energies_eV_per_atom, curve.pressures_GPa, strict=True
            ):
                lines.append("{:11.4f} {:13.5f} {:11.3f}".format(*row))
            if minimum := curve.minimum:
                state = f"{minimum.volume_A3_per_atom:.4f} Å³/atom, {minimum.energy_eV_per_atom:.5f} eV/atom"
                lines.append(f"  at zero pressure: {state}, bulk modulus {minimum.bulk_modulus_GPa:.1f} GPa")
            else:
                lines.append("  the energy has no minimum within these volumes")
            yield "\n".join(lines)

    def plot(self, path: Path) -> None:
        """Draw the energy and the pressure of every curve against the volume."""
        from libsigio.figures import new_figure

        with new_figure(path, (8.0, 3.6)) as figure:
            left = figure.add_subplot(1, 2, 1, xlabel="volume (Å³/atom)", ylabel="energy (eV/atom)")
            right = figure.add_subplot(1, 2, 2, xlabel="volume (Å³/atom)", ylabel="pressure (GPa)")
            for curve in self._curves:
                left.plot(curve.volumes_A3_per_atom, curve.energies_eV_per_atom, ".-")
                right.plot(curve.volumes_A3_per_atom, curve.pressures_GPa, ".-", label=Path(curve.name).name)
            if len(self._curves) <= 10:
                right.legend(frameon=False, fontsize="small")
