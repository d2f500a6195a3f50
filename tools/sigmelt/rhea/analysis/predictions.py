"""A model's energy per atom for each label, from wherever the user has it. NaN marks one that it lacks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from libsigio import cli
from libsigio.errors import InputError
from libsigio.formats.extxyz import typed
from libsigio.formats.jsonl import OnError
from libsigio.formats.lattice_labels import Label
from libsigio.labelled import MAX_LABEL, LabelKeys, Labelled, Unusable, read_labelled
from libsigio.units import Floats

from ..lattice.mapping import Rejection, map_to_lattice
from ..lattice.volume_scan import scan_volume
from .collection import decoration_of


def from_field(labels: Sequence[Label], name: str) -> Floats:
    """Read a field that was added to the records, or a key of the frames."""
    values: list[Any] = [x.extra.get(name, x.info.get(name, getattr(x, name, None))) for x in labels]
    return np.array([v if type(v) in (int, float) and abs(v) < MAX_LABEL else np.nan for v in values], float)


def from_frames(labels: Sequence[Label], path: str, energy_key: str | None, on_error: OnError) -> Floats:
    """Join frames to labels by their decoration, so that their order, cells and ids do not matter."""
    from ..lattice.ordering import pattern_of

    found = defaultdict(list)
    for frame in read_labelled(path, LabelKeys(energy_key, "none", "none")):
        if isinstance(frame, Unusable):
            on_error(frame.error)
        elif _holds_its_label(frame):
            remedy = "Write the model's energies into the frames, or name them with --energy-key"
            raise InputError(frame.where, "its energy is the label itself", remedy)
        elif frame.energy_eV is not None:
            try:
                mapped = map_to_lattice(frame.numbers, frame.cell_A, frame.positions_A, labels[0].lattice)
                found[pattern_of(mapped.decoration).key].append(frame.energy_eV / len(frame.numbers))
            except Rejection as reason:
                on_error(InputError(frame.where, str(reason), "Give the model's energies on ideal cells"))
    return np.array([np.mean(found.get(str(label.decoration), np.nan)) for label in labels])


def _holds_its_label(frame: Labelled) -> bool:
    labels_eV = [typed(frame.info.get(f"e_{kind}_eV_per_atom", "")) for kind in ("lattice", "relaxed")]
    energy_eV = (frame.energy_eV or 0) / len(frame.numbers)
    return any(isinstance(label_eV, float) and abs(energy_eV - label_eV) < 1e-12 for label_eV in labels_eV)


def from_potential(labels: Sequence[Label], name: str) -> Floats:
    """Return the potential's energies in eV/atom, each decoration relaxed as its label was."""
    from sigmelt.potentials.loading import load_potential
    from sigmelt.potentials.undetermined import check_pressure_known

    from ..correction.calculators import energy_function, potential_of
    from ..lattice.relaxation import relax

    check_pressure_known(name)
    calculator = load_potential(name)
    energy_eV = energy_function(calculator)
    found = {}
    for label in cli.progress({label.decoration: label for label in labels}.values(), "decoration"):
        try:
            decoration = decoration_of(label)
            ideal = scan_volume(decoration, energy_eV, label.a_relaxed_A or 0, label.c_over_a_relaxed)
            is_relaxed = label.label_kind == "relaxed"
            end = relax(decoration, potential_of(calculator), ideal) if is_relaxed else ideal
            found[label.decoration] = end.energy_eV_per_atom
        except Rejection as reason:
            cli.say(f"{label.where}: {reason}")
    return np.array([found.get(label.decoration, np.nan) for label in labels])
