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
from ..lattice.ordering import pattern_of
from ..lattice.relaxation import relax
from .collection import decoration_of


def from_field(labels: Sequence[Label], name: str) -> Floats:
    """Read a field that was added to the records, or a key of the frames."""
    values: list[Any] = [x.extra.get(name, x.info.get(name, getattr(x, name, None))) for x in labels]
    return np.array([v if type(v) in (int, float) and abs(v) < MAX_LABEL else np.nan for v in values], float)


def from_frames(labels: Sequence[Label], path: str, energy_key: str | None, on_error: OnError) -> Floats:
    """Join frames to labels by their decoration, so that their order, cells and ids do not matter."""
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
    label_eV = typed(frame.info.get("e_lattice_eV_per_atom", ""))
    energy_eV = (frame.energy_eV or 0) / len(frame.numbers)
    return isinstance(label_eV, float) and abs(energy_eV - label_eV) < 1e-12


def from_potential(labels: Sequence[Label], name: str) -> Floats:
    """Relax each decoration's volume with the potential, as the labels' was."""
    from sigmelt.potentials.loading import load_potential
    from sigmelt.potentials.undetermined import check_pressure_known

    from ..correction.calculators import energy_function

    check_pressure_known(name)
    energy_eV = energy_function(load_potential(name))
    found = {}
    for label in cli.progress({label.decoration: label for label in labels}.values(), "decoration"):
        try:
            relaxed = relax(decoration_of(label), energy_eV, label.a_relaxed_A or 0, label.c_over_a_relaxed)
            found[label.decoration] = relaxed.energy_eV_per_atom
        except Rejection as reason:
            cli.say(f"{label.where}: {reason}")
    return np.array([found.get(label.decoration, np.nan) for label in labels])
