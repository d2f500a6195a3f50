"""From the ensembles of both phases to a shift of the melting point, or to the reasons against one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from ase.calculators.calculator import BaseCalculator

from libsigio.melting import Point
from libsigio.units import BOLTZMANN_EV_PER_K, GPA_EV_PER_A3
from sigmelt.md.series import standard_error

from . import checks
from .electrons import Electrons, electrons_of
from .ensembles import Ensemble, energies_eV
from .response import bulk_modulus, configurational_temperature_K
from .shifts import Measured, at_pressure, interval_meV, measure_both

PHASES = "solid", "liquid"
# The shift is first-order in itself.
_LARGEST_SHIFT = 0.2


class Heat(NamedTuple):
    latent_eV: float
    error_eV: float
    origin: str


@dataclass(frozen=True)
class State:
    """Where the ensembles were sampled, and by what."""

    temperature_K: float
    calculator: BaseCalculator
    point: Point | None

    @property
    def kt_eV(self) -> float:
        return BOLTZMANN_EV_PER_K * self.temperature_K


def difference_fields(solid: Measured, liquid: Measured) -> dict[str, Any]:
    draws_eV = liquid.draws_eV - solid.draws_eV
    error_eV = np.linalg.norm([draws_eV.std(), solid.doubt_eV, liquid.doubt_eV])
    return {
        "difference_meV_per_atom": round(1000 * (liquid.shift_eV - solid.shift_eV), 4),
        "difference_error_meV_per_atom": round(1000 * float(error_eV), 4),
        "difference_interval_meV_per_atom": interval_meV(draws_eV),
        "solid": solid.record,
        "liquid": liquid.record,
    }


def audit(
    ensembles: Sequence[Ensemble], state: State, objections: Sequence[str], rng: np.random.Generator
) -> dict[str, Any]:
    """Return the fields of an audit of a solid and a liquid. `objections` are those already known."""
    measured, against, warnings = measure_both(ensembles, state.kt_eV, rng), list[str](), list[str]()
    for name, ensemble, one in zip(PHASES, ensembles, measured, strict=True):
        against += checks.phase_objections(ensemble, one.record, name == "liquid")
    if not against and state.point:
        against += checks.lattice_objections(ensembles[0], state.point.lattice)
    against += objections
    electrons = electrons_of(ensembles, state.kt_eV)
    if electrons and not objections and not electrons.reach(state.temperature_K):
        against.append(
            f"the target's electrons are at {electrons.temperature_K:.0f} K, and the ions at"
            f" {state.temperature_K:.0f} K"
        )
    for name, ensemble, one in zip(PHASES, ensembles, measured, strict=True):
        against += checks.overlap_objections(one.record, name)
        against += _sampling_objections(ensemble, one, name, state, rng)
    pressure = _pressure(ensembles, state)
    # Where it is withheld, the difference stays the one between the two densities.
    if not against and pressure is not None:
        for n, (name, ensemble) in enumerate(zip(PHASES, ensembles, strict=True)):
            fixed = ensemble.has_fixed_volume
            if fixed:
                modulus = bulk_modulus(ensemble, state.calculator, state.kt_eV)
            else:
                modulus = state.kt_eV * float(ensemble.volumes_A3.mean() / ensemble.volumes_A3.var())
            against += checks.pressure_objections(ensemble, name, state.kt_eV, pressure, modulus)
            if fixed and modulus:
                measured[n] = at_pressure(measured[n], ensemble, state.kt_eV, pressure, modulus, n == 0)
    if any(
        e.has_fixed_volume and m.record.pressure_shift_GPa is None
        for e, m in zip(ensembles, measured, strict=True)
    ):
        warnings.append("the pressure term is left out; it needs the target's stresses")
    fields = difference_fields(*measured) | {"temperature_K": state.temperature_K}
    fields["pressure_GPa"] = None if pressure is None else round(pressure / GPA_EV_PER_A3, 4)
    heat = None if against else _latent_heat(ensembles, state, pressure)
    if heat and heat.latent_eV > 5 * heat.error_eV:
        shift = _shift_fields(fields, heat, state, electrons)
        if abs(shift["delta_tm_K"]) <= _LARGEST_SHIFT * state.temperature_K:
            return fields | shift | {"kind": "correction", "warnings": warnings}
        against.append(
            f"the shift is over {_LARGEST_SHIFT:.0%} of the temperature, too far to carry in one step"
        )
    elif not against:
        against.append("these frames give no latent heat that is sure to 20%; pass --coex")
    return fields | {"kind": "calibration", "withheld_reason": "; ".join(against)}


def _sampling_objections(
    ensemble: Ensemble, measured: Measured, name: str, state: State, rng: np.random.Generator
) -> Iterator[str]:
    """Also fills in the record's temperature and pressure."""
    if (pressures := ensemble.pressures(state.kt_eV)) is not None:
        measured.record.pressure_GPa = round(float(pressures.mean()) / GPA_EV_PER_A3, 4)
    if found := configurational_temperature_K(ensemble, state.calculator, rng):
        found_K, error_K = found
        measured.record.configurational_temperature_K = round(found_K, 1)
        if abs(found_K - state.temperature_K) > 0.05 * state.temperature_K + 3 * error_K:
            yield (
                f"the {name} frames are no ensemble of the sampled potential at {state.temperature_K:.0f} K:"
                f" its forces in them are those of {found_K:.0f} ± {error_K:.0f} K"
            )


def _pressure(ensembles: Sequence[Ensemble], state: State) -> float | None:
    """In eV/Å³."""
    if state.point:
        return state.point.pressure_GPa * GPA_EV_PER_A3
    solid, liquid = (ensemble.pressures(state.kt_eV) for ensemble in ensembles)
    return None if solid is None or liquid is None else float(solid.mean() + liquid.mean()) / 2


def _latent_heat(ensembles: Sequence[Ensemble], state: State, pressure: float | None) -> Heat | None:
    point = state.point
    if point and point.latent_heat_eV_per_atom:
        return Heat(point.latent_heat_eV_per_atom, point.latent_heat_error_eV_per_atom or 0, "coex")
    if pressure is None:
        return None
    solid, liquid = ((energies_eV(e.sampled) + pressure * e.volumes_A3) / e.n_atoms for e in ensembles)
    error_eV = float(np.hypot(standard_error(solid), standard_error(liquid)))
    return Heat(float(liquid.mean() - solid.mean()), error_eV, "ensembles")


def _shift_fields(
    fields: dict[str, Any], heat: Heat, state: State, electrons: Electrons | None
) -> dict[str, Any]:
    """A liquid that the target raises more than the solid melts later."""
    per_meV_K = state.temperature_K / heat.latent_eV / 1000
    shift_K = fields["difference_meV_per_atom"] * per_meV_K
    # The last term allows for the target's having another entropy of melting.
    errors_K = [
        fields["difference_error_meV_per_atom"] * per_meV_K,
        shift_K * heat.error_eV / heat.latent_eV,
        shift_K**2 / state.temperature_K,
    ]
    error_K, point = float(np.linalg.norm(errors_K)), state.point
    entropy_kB, electronic = heat.latent_eV / state.kt_eV, {}
    if electrons:
        carried = electrons.carry(((point and point.tm_K) or state.temperature_K) + shift_K, entropy_kB)
        shift_K, error_K = shift_K + carried.shift_K, float(np.hypot(error_K, carried.error_K))
        electronic = {
            "electronic_temperature_K": electrons.temperature_K,
            "electronic_entropy_of_melting_kB": electrons.entropy_kB and round(electrons.entropy_kB, 4),
            "electronic_shift_K": round(carried.shift_K, 2),
            "electronic_shift_error_K": round(carried.error_K, 2),
        }
    return electronic | {
        "delta_tm_K": round(shift_K, 2),
        "delta_tm_error_K": round(error_K, 2),
        "tm_K": round(point.tm_K + shift_K, 2) if point and point.tm_K else None,
        "tm_error_K": round(float(np.hypot(point.tm_error_K, error_K)), 2)
        if point and point.tm_error_K
        else None,
        "entropy_of_melting_kB": round(entropy_kB, 4),
        "entropy_from": heat.origin,
    }
