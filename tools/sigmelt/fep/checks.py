"""The conditions under which two shifts of free energy are a shift of the melting point."""

from collections.abc import Iterator

import numpy as np

from libsigio.formats.extxyz import typed
from libsigio.labelled import Labelled
from libsigio.units import GPA_EV_PER_A3, Floats
from sigmelt.md.cells import FEWEST_LIQUID_ATOMS, Cell
from sigmelt.md.order import DEGREES, bond_order, layering
from sigmelt.numerics.series import standard_error

from .ensembles import JOINED_RANGE, Ensemble, virial_pressures
from .estimators import effective_samples, widest_spread_kt
from .records import Shift

_FEWEST_FRAMES = 10
_FEWEST_EFFECTIVE = 5
# Means over the frames. A snapshot of a hot crystal has 0.7 to 0.9 of each; a liquid 0.3 and none.
_SOLID_LAYERING, _LIQUID_LAYERING = 0.45, 0.65
_SOLID_SHARE = 0.7
_LIQUID_SHARE = 0.25
# The share of frames that may look like the other phase.
_STRAYS = 0.1
# The neighbour-averaged q4 over q6 of hot crystals.
_RATIOS = {"fcc": 0.3, "hcp": 0.19, "bcc": 0.11}
# A phase may be this far from the volume that it has at the pressure in question.
_LARGEST_STRAIN = 0.01
WITH_ENTROPY = ("free", "potential")


def phase_objections(ensemble: Ensemble, record: Shift, liquid: bool) -> Iterator[str]:
    """Also fills in the record's measures of order."""
    cells = [Cell(frame.cell_A, frame.positions_A) for frame in ensemble.sampled]
    layers = float(np.mean([layering(cell) for cell in cells]))
    shares = np.array([bond_order(cell).is_solid.mean() for cell in cells])
    record.layering = round(layers, 3)
    record.solid_fraction = round(float(shares.mean()), 3)
    order = f"layering |S| = {layers:.2f}, and {shares.mean():.0%} of the atoms have crystalline bond order"
    name = "liquid" if liquid else "solid"
    if liquid and ensemble.n_atoms < FEWEST_LIQUID_ATOMS:
        yield f"a periodic cell of {ensemble.n_atoms} atoms cannot be liquid ({order})"
    elif liquid and (layers > _LIQUID_LAYERING or shares.mean() > _LIQUID_SHARE):
        yield f"the liquid frames are crystalline ({order})"
    elif not liquid and (layers < _SOLID_LAYERING or shares.mean() < _SOLID_SHARE):
        yield f"the solid frames are not crystalline ({order})"
    elif (strays := (shares > 0.6) if liquid else (shares < 0.3)).mean() > _STRAYS:
        yield f"{strays.sum()} of the {len(strays)} {name} frames are not {name}"


def lattice_objections(solid: Ensemble, lattice: str | None) -> Iterator[str]:
    """Another lattice has another melting point."""
    if lattice not in _RATIOS:
        return
    vectors = np.vstack([bond_order(Cell(frame.cell_A, frame.positions_A)).vectors for frame in solid.probed])
    q4, q6 = (np.linalg.norm(vectors[:, degree], axis=1).mean() for degree in DEGREES)
    misses = {name: abs(q4 / q6 - ratio) for name, ratio in _RATIOS.items()}
    if misses[lattice] > misses[nearest := min(misses, key=misses.__getitem__)] + 0.04:
        yield f"the solid frames look like {nearest}, and the melting point is that of {lattice}"


def pressure_objections(
    ensemble: Ensemble, name: str, kt_eV: float, pressure: float, modulus: float | None
) -> Iterator[str]:
    """The pressure and the modulus are in eV/Å³."""
    if (pressures := ensemble.pressures(kt_eV)) is None:
        return
    volumes_A3 = ensemble.volumes_A3
    # At constant pressure, the covariance of pressure and volume is −kT.
    products = -(pressures - pressures.mean()) * (volumes_A3 - volumes_A3.mean()) / kt_eV
    if ensemble.has_fixed_volume and np.ptp(volumes_A3) > JOINED_RANGE * volumes_A3.mean():
        yield f"the {name} frames join runs at volumes that are too far apart"
    elif not ensemble.has_fixed_volume and abs(products.mean() - 1) > 0.15 + 3 * standard_error(products):
        yield f"the {name}'s volume is not fixed, and does not fluctuate as it would at constant pressure"
    elif modulus is None:
        yield f"the {name}'s pressure fluctuates more than that of one stable phase can"
    elif abs(pressures.mean() - pressure) > _LARGEST_STRAIN * modulus:
        own_GPa = pressures.mean() / GPA_EV_PER_A3
        common_GPa = pressure / GPA_EV_PER_A3
        yield f"the {name} is at {own_GPa:.2f} GPa, and the two phases must both be at {common_GPa:.2f}"


def count_objections(record: Shift, name: str) -> Iterator[str]:
    if record.independent_frames < _FEWEST_FRAMES:
        yield f"the {name} has {record.independent_frames:.0f} independent frames and needs {_FEWEST_FRAMES}"


def overlap_objections(record: Shift, name: str, scaled_gaps_kT: Floats | None = None) -> Iterator[str]:
    """The frames must overlap the target's as they are, or once they are scaled to its melting point."""
    widest = widest_spread_kt(record.independent_frames)
    measures = [(record.gap_spread_kT, record.effective_samples)]
    if scaled_gaps_kT is not None:
        measures.append((float(scaled_gaps_kT.std(ddof=1)), effective_samples(scaled_gaps_kT, 1)))
    if all(spread_kT > widest or effective < _FEWEST_EFFECTIVE for spread_kT, effective in measures):
        spread_kT, effective = min(measures)
        yield (
            f"the {name}'s ensembles do not overlap: the gaps spread by {spread_kT:.2f} kT"
            f" where these frames allow {widest:.2f}, and {effective:.1f} carry the weight;"
            " use more frames, smaller cells or a closer potential"
        )


def stress_objections(ensemble: Ensemble, name: str) -> Iterator[str]:
    """Energies at one volume cannot show the target's pressure: a term in V alone is a constant there."""
    if not ensemble.has_fixed_volume:
        return
    if virial_pressures(ensemble.sampled) is None:
        yield f"the {name}'s pressure is unknown, as the sampled potential gives no stress"
    elif ensemble.pressure_gaps() is None and ensemble.gap_slope_eV() is None:
        bare = sum(frame.stress_eV_per_A3 is None for frame in ensemble.targets)
        wider_A3 = (1 + 0.8 * JOINED_RANGE) * ensemble.volumes_A3.min() / ensemble.n_atoms
        yield (
            f"the target's pressure in the {name} is unknown, as {bare} of its {len(ensemble.targets)} labels"
            f" have no stress; give those, or add as many frames from mlip-sample --volume {wider_A3:.5g}"
        )


def energy_kind(frame: Labelled, claimed: str | None) -> str | None:
    """ASE writes a free_energy whatever the smearing was, so that name alone is not enough."""
    stated = frame.key("energy_kind")
    if claimed == "internal" or (claimed and stated == "smeared"):
        return claimed
    free = "free" in (frame.energy_key or "").lower() and frame.key("electronic_temperature_K")
    return stated or ("free" if free else claimed)


def entropy_objections(kind: str | None) -> Iterator[str]:
    if kind is None:
        yield (
            "the frames do not say whether their energies include the electronic entropy;"
            " if they are free energies with Fermi smearing at this temperature, or come from a potential,"
            " pass --energy-kind free"
        )
    elif kind == "smeared":
        yield (
            "the target's smearing is not known to be Fermi-Dirac, so its energies may lack the electronic"
            " entropy; if they have it, or it is negligible, pass --energy-kind free"
        )
    elif kind.lower() not in WITH_ENTROPY:
        yield f"the target's energies ({kind}) lack electronic entropy, which differs between the phases"


def is_near(text: str, value: float, tolerance: float) -> bool:
    number = typed(text)
    return isinstance(number, int | float) and abs(number / value - 1) <= tolerance
