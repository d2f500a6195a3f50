"""One frame's record."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from libsigio.formats.extxyz import typed
from libsigio.formats.lattice_labels import Label, Order
from libsigio.labelled import Labelled, Unusable

from ..lattice.mapping import Rejection
from ..lattice.samples import Sample
from ..lattice.volume_scan import NoMinimum
from .endpoints import Correction, Surrogate, relaxation_at_rest
from .equation_of_state import VolumeScans, is_scannable

# Within these the strain's energy is a few meV/atom, and a rattle is harmonic to about a tenth.
_HARMONIC_STRAIN_A = 0.02
_HARMONIC_SHEAR = 0.01
_HARMONIC_RATTLE = 0.1


def new_label(frame: Labelled | Unusable, index: int, set_id: str, surrogate: str) -> Label:
    """Return a record of what is known before the frame is mapped. It is rejected until `complete`."""
    info = {key: typed(value) for key, value in frame.info.items()}
    label = Label(
        id=frame.id,
        index=index,
        set_id=set_id,
        source=frame.source,
        status="rejected",
        surrogate=surrogate,
        info=info,
    )
    if isinstance(frame, Labelled):
        label.structure_hash = frame.structure_hash
        label.formula = "".join(
            f"{symbol}{count}" for symbol, count in sorted(Counter(frame.symbols).items())
        )
        if frame.energy_eV is not None:
            label.e_dft_eV_per_atom = float(frame.energy_eV) / len(frame.numbers)
    return label


def complete(
    label: Label,
    sample: Sample,
    surrogate: Surrogate,
    scans: Callable[[], VolumeScans],
    max_uncertainty_meV: float,
    relaxes: bool,
) -> None:
    """Fill in the mapping and the energies, or the reason why there are none."""
    mapped = sample.mapped
    decoration = sample.mapped.decoration
    label.lattice = decoration.lattice.name
    label.decoration = sample.pattern.key
    label.order = _order(sample)
    label.a_in_A = round(mapped.a_A, 7)
    label.c_over_a_in = mapped.c_over_a and round(mapped.c_over_a, 7)
    label.shear = round(mapped.shear, 6)
    label.displacement_A = round(mapped.rms_displacement_A, 6)
    try:
        correction = _correction(sample, surrogate, scans, max_uncertainty_meV)
    except Rejection as reason:
        label.reason = str(reason)
        label.vertex_interior = False if isinstance(reason, NoMinimum) else None
        return
    label.fold = correction.fold
    label.vertex_interior = True
    label.uncertainty_meV_per_atom = _error_meV(correction.error_eV)
    if cause := _extrapolation(correction.error_eV, max_uncertainty_meV):
        label.reason = f"{cause}; {correction.remedy}"
        return
    label.outlier = correction.outlier
    # Either an outlier's energy or the surrogate's is wrong, and the error must cover both.
    label.uncertainty_meV_per_atom = _error_meV(correction.error_eV, correction.misfit_eV)
    # Rounded, so that shards agree although a decoration is scanned in whichever of its cells comes first.
    correction_eV = round(correction.energy_eV, 8)
    label.status = "ok"
    label.correction_meV_per_atom = round(1000 * correction_eV, 5)
    label.e_lattice_eV_per_atom = (label.e_dft_eV_per_atom or 0) - correction_eV
    label.a_relaxed_A = round(correction.ideal.a_A, 7)
    label.c_over_a_relaxed = correction.ideal.c_over_a and round(correction.ideal.c_over_a, 7)
    label.strain_A = label.a_in_A - label.a_relaxed_A
    label.supercell = decoration.supercell.tolist()
    label.sites = decoration.sites.tolist()
    label.symbols = sample.frame.symbols
    _add_harmonic_check(label, sample)
    try:
        if not (drop := relaxation_at_rest(sample, correction)):
            if not relaxes:
                raise Rejection("--no-relax was given")
            drop = correction.to_relaxed()
    except Rejection as reason:
        label.relaxed_note = str(reason)
        return
    label.relaxed_uncertainty_meV_per_atom = _error_meV(drop.error_eV, correction.misfit_eV)
    if cause := _extrapolation(drop.error_eV, max_uncertainty_meV):
        label.relaxed_note = f"{cause}; {drop.remedy}"
    else:
        label.e_relaxed_eV_per_atom = (label.e_dft_eV_per_atom or 0) - round(drop.energy_eV, 8)


def _correction(
    sample: Sample, surrogate: Surrogate, scans: Callable[[], VolumeScans], limit_meV: float
) -> Correction:
    """Return the surrogate's correction, or where that fails an ideal cell's volume term."""
    found: Correction | Rejection
    try:
        found = surrogate.to_lattice(sample)
        if not _extrapolation(found.error_eV, limit_meV):
            return found
    except Rejection as reason:
        found = reason
    if is_scannable(sample):
        with suppress(Rejection):
            scanned = scans().to_lattice(sample)
            if not _extrapolation(scanned.error_eV, limit_meV):
                return scanned
    if isinstance(found, Rejection):
        raise found
    return found


def _error_meV(error_eV: float | None, misfit_eV: float | None = None) -> float | None:
    return None if error_eV is None else round(1000 * float(np.hypot(error_eV, misfit_eV or 0)), 3)


def _extrapolation(error_eV: float | None, limit_meV: float) -> str | None:
    """Return why a label with this error is withheld, or None if it is not."""
    if (error_meV := _error_meV(error_eV)) is None or error_meV <= limit_meV:
        return None
    return (
        f"it is an extrapolation: the label would be uncertain by {error_meV:.2f} meV/atom,"
        f" over --max-uncertainty {limit_meV:g}"
    )


def _order(sample: Sample) -> Order:
    """A tag decides between ordered and random, and otherwise the structure does."""
    tags = " ".join(
        v for k, v in sample.frame.info.items() if k.lower() in ("config_type", "group", "order")
    ).lower()
    if sample.pattern.order == "pure":
        return "pure"
    if re.search("(?<!dis)(?<!un)ordered", tags):
        return "ordered"
    # "Random" may be said of the rattle or the strain.
    is_random = re.search("disorder|unorder|sqs|random(?!.{0,3}(ratt|stra|disp|defo|pert|dist))", tags)
    return "random" if is_random else sample.pattern.order


def _add_harmonic_check(label: Label, sample: Sample) -> None:
    """−½ΣF·u estimates the rattle's energy from DFT alone, and so the correction if there is no strain."""
    forces = sample.frame.forces_eV_per_A
    mapped = sample.mapped
    if forces is None:
        label.harmonic_note = "the frame has no forces"
    elif not sample.frame.has_forces.all():
        label.harmonic_note = "some of the frame's forces are absent"
    elif abs(label.strain_A or 0) > _HARMONIC_STRAIN_A or mapped.shear > _HARMONIC_SHEAR:
        label.harmonic_note = "the cell is not near its relaxed volume and shape"
    elif mapped.rms_displacement_A > _HARMONIC_RATTLE * mapped.spacing_A:
        label.harmonic_note = "the displacements are too large to be harmonic"
    else:
        estimate_meV = float(-500 * np.vdot(forces, mapped.displacements_A) / len(forces))
        label.harmonic_meV_per_atom = round(estimate_meV, 3)
        label.disagree_meV_per_atom = round((label.correction_meV_per_atom or 0) - estimate_meV, 3)
    label.harmonic_comparable = label.harmonic_note is None
