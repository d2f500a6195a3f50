"""From a plan to the fields of a melting point."""

import math
from typing import Any

import numpy as np

from libsigio.structure import Structure
from sigmelt.md.simulation import Simulation

from .congruence import liquid_composition, parting
from .latent_heat import melting_at
from .pilot import pilot_run
from .protocol import Plan, Production, coexist
from .solution import check_order_is_stable

# Cells of 1000 atoms have melted up to 1.8% from large ones, and by about 1% in RMS. That falls as 1/N, and
# from this size on it has not been seen beside the statistical error.
_SIZE_ERROR_ATOMS = 15
_BULK_ATOMS = 3000


def size_error_K(tm_K: float, n_atoms: int) -> float:
    """Return one standard error for melting a cell of this size in place of the bulk."""
    return tm_K * _SIZE_ERROR_ATOMS * max(1 / n_atoms - 1 / _BULK_ATOMS, 0)


def melting_point(simulation: Simulation, plan: Plan) -> tuple[dict[str, Any], Production]:
    """Return the measured fields of `melting-point/1` and the runs behind them, or raise NoResult."""
    pilot = pilot_run(simulation, plan.pressure_GPa)
    check_order_is_stable(simulation, pilot, plan.pressure_GPa)
    production = coexist(simulation, plan, pilot)
    found = production.estimate
    kept = production.kept
    block_ps = simulation.block_ps
    pressures_GPa = kept.pressures_GPa.mean(axis=0)
    n_atoms = len(production.stages[0].start)
    # The liquid has the pressure that is normal to the interfaces, and that one sets the melting point.
    pressure_GPa = float(pressures_GPa[2])
    warnings = [production.warning] if production.warning else []
    crystal = simulation.material.crystal
    errors_K = found.error_K, size_error_K(found.tm_K, n_atoms), found.tm_K * parting(kept, crystal)
    fields = {
        "tm_K": round(found.tm_K, 2),
        "tm_error_K": round(math.hypot(*errors_K), 2),
        "tm_statistical_error_K": round(found.error_K, 2),
        "pressure_GPa": round(pressure_GPa, 4) + 0.0,
        "n_atoms": n_atoms,
        "pressures_GPa": pressures_GPa.round(4).tolist(),
        "anisotropy_GPa": round(float(np.ptp(pressures_GPa)), 4),
        "side_temperatures_K": np.round(found.sides_K, 2).tolist(),
        "solid_fraction": round(float(kept.solid_fraction.mean()), 3),
        "foreign_fraction": round(float(kept.foreign_fraction.mean()), 3),
        "timestep_fs": round(simulation.block_fs / simulation.steps_of(pilot.step_fs), 3),
        "drift_meV_per_atom_per_ps": round(float(1000 * kept.drift_eV.mean() / block_ps), 4),
        "relaxation_ps": round(found.relaxation * block_ps, 2) or None,
        "duration_ps": round(len(production.stages[0].blocks) * block_ps, 2),
        "discarded_ps": round(found.discarded * block_ps, 2),
        "warnings": warnings,
    }
    if (sites := simulation.crystal_order.sites) is not None:
        fields["crystal"] = Structure.of(
            list(sites.atoms().symbols), sites.vectors_A.round(6), sites.positions_A.round(6)
        )
    if crystal.is_compound:
        fields["liquid_composition"] = dict(
            zip(crystal.elements, liquid_composition(kept).round(4).tolist(), strict=True)
        )
        fields["chemical_disorder"] = round(float(kept.disorder.mean()), 3)
    if melting := melting_at(simulation, pilot, found.tm_K, pressure_GPa, n_atoms):
        fields |= {
            "solid_volume_A3_per_atom": round(melting.solid_A3, 5),
            "liquid_volume_A3_per_atom": round(melting.liquid_A3, 5),
            "latent_heat_eV_per_atom": round(melting.latent_eV, 5),
            "latent_heat_error_eV_per_atom": round(melting.latent_error_eV, 5),
            "slope_K_per_GPa": round(melting.slope_K_per_GPa(found.tm_K), 3),
        }
    else:
        warnings.append("a phase did not last on its own, so there are no volumes and no latent heat")
    return fields, production
