"""The conditions under which two shifts of free energy are a shift of the melting point."""

from collections.abc import Iterator

import numpy as np

from libsigio.extxyz import typed
from libsigio.labelled import Labelled
from sigmelt.md.cells import Cell
from sigmelt.md.order import bond_order, layering
from sigmelt.md.phases import FEWEST_LIQUID_ATOMS

from .ensembles import Ensemble
from .estimators import widest_spread_kt
from .records import Shift

_FEWEST_FRAMES, _FEWEST_EFFECTIVE = 10, 5
# Means over the frames. A snapshot of a hot crystal has 0.7 to 0.9 of each; a liquid 0.3 and none.
_SOLID_LAYERING, _LIQUID_LAYERING = 0.45, 0.65
_SOLID_SHARE, _LIQUID_SHARE = 0.7, 0.25
# The share of frames that may look like the other phase.
_STRAYS = 0.1
_ENTROPY_TOLERANCE = 0.05
WITH_ENTROPY = ("free", "potential")


def phase_objections(ensemble: Ensemble, record: Shift, liquid: bool) -> Iterator[str]:
    """Also fills in the record's measures of order."""
    cells = [Cell(frame.cell_A, frame.positions_A) for frame in ensemble.sampled]
    layers = float(np.mean([layering(cell) for cell in cells]))
    shares = np.array([bond_order(cell).is_solid.mean() for cell in cells])
    record.layering, record.solid_fraction = round(layers, 3), round(float(shares.mean()), 3)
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


def overlap_objections(record: Shift, name: str) -> Iterator[str]:
    widest = widest_spread_kt(record.independent_frames)
    if record.independent_frames < _FEWEST_FRAMES:
        yield f"the {name} has {record.independent_frames:.0f} independent frames and needs {_FEWEST_FRAMES}"
    elif record.gap_spread_kT > widest or record.effective_samples < _FEWEST_EFFECTIVE:
        yield (
            f"the {name}'s ensembles do not overlap: the gaps spread by {record.gap_spread_kT:.2f} kT"
            f" where these frames allow {widest:.2f}, and {record.effective_samples:.1f} carry the weight;"
            " use more frames, smaller cells or a closer potential"
        )


def key_of(frame: Labelled, name: str) -> str | None:
    return next((value for key, value in frame.info.items() if key.lower() == name.lower()), None)


def energy_kind(frame: Labelled) -> str | None:
    free = "free" in (frame.energy_key or "").lower()
    return "free" if free and not key_of(frame, "energy_kind") else key_of(frame, "energy_kind")


def entropy_objections(frame: Labelled, kind: str | None, temperature_K: float) -> Iterator[str]:
    """`frame` is any one of those that the target labelled."""
    stated = key_of(frame, "electronic_temperature_K")
    if kind is None:
        yield (
            "the frames do not say whether their energies include the electronic entropy;"
            " if they do, or come from a potential, pass --energy-kind free"
        )
    elif kind.lower() not in WITH_ENTROPY:
        yield f"the target's energies ({kind}) lack electronic entropy, which differs between the phases"
    elif stated and kind.lower() == "free" and not is_near(stated, temperature_K, _ENTROPY_TOLERANCE):
        yield f"the target's electrons are at {stated} K, and the ions at {temperature_K:.0f} K"


def is_near(text: str, value: float, tolerance: float) -> bool:
    number = typed(text)
    return isinstance(number, int | float) and abs(number / value - 1) <= tolerance
