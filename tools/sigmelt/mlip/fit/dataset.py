"""The frames that a fit may use: readable, labelled, of one source, and each structure once."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from ase.data import chemical_symbols

from libsigio import cli
from libsigio.errors import InputError
from libsigio.labelled import LabelKeys, Labelled, Unusable, read_labelled
from libsigio.reading.label_sources import smearing_of
from libsigio.units import Floats, Ints
from sigmelt.potentials.neighbours import check_apart
from sigmelt.potentials.undetermined import PRESSURE, read_undetermined
from sigmelt.screening import compositions
from sigmelt.screening.screen import ISOLATED_A, is_exempt, is_isolated

MAX_FRAMES = 50_000
MAX_ATOMS = 20_000
# A quarter of the shortest bond there is. Closer atoms are a mistake, and their forces would rule the fit.
CLOSEST_A = 0.2
# Energies give the pressure only if the largest volume per atom is this many times the smallest.
_VARIED_VOLUME = 1.01


def read_usable(paths: Sequence[str], keys: LabelKeys, tally: cli.Tally) -> list[Labelled]:
    """Return the frames that can be fitted. Failed steps are named, and the others reported to `tally`."""
    frames = []
    for path in paths:
        for frame in read_labelled(path, keys):
            if isinstance(frame, Labelled) and frame.is_failed_step:
                cli.say(f"set aside {frame.where}: {frame.flaw}")
                continue
            with tally.item():
                frames.append(_checked(frame))
            if len(frames) > MAX_FRAMES:
                raise InputError(path, f"there are over {MAX_FRAMES} frames", "Thin them out first")
    tally.stop_if_none_good()
    return frames


def _checked(frame: Labelled | Unusable) -> Labelled:
    if isinstance(frame, Unusable):
        raise frame.error
    if not frame.has_energy_or_forces:
        remedy = "Label it, as mlip-eval and dmft-labels do, or name its --energy-key and --forces-key"
        raise InputError(frame.where, frame.flaw or "it has neither an energy nor forces", remedy)
    if len(frame.numbers) > MAX_ATOMS:
        cause = f"it has {len(frame.numbers)} atoms, and a fit takes up to {MAX_ATOMS} in a frame"
        raise InputError(frame.where, cause, "Sample a smaller cell")
    try:
        check_apart(frame.positions_A, frame.cell_A, closest_A=CLOSEST_A)
    except InputError as error:
        raise InputError(frame.where, error.cause, error.remedy) from None
    return frame


def determine_pressure(frames: Sequence[Labelled]) -> bool:
    """Return whether the labels determine the pressure: by a stress, or by energies at several volumes."""
    volumes_A3 = [f.volume_A3 / len(f.numbers) for f in frames if f.energy_eV is not None]
    varied = max(volumes_A3, default=0) > _VARIED_VOLUME * min(volumes_A3, default=0)
    return varied or any(frame.stress_eV_per_A3 is not None for frame in frames)


def without_duplicates(frames: Sequence[Labelled], say: Callable[[str], None]) -> list[Labelled]:
    """Return one frame of each structure: the first of those with the most labels."""
    kept: dict[str, Labelled] = {}
    widest_eV = 0.0
    for frame in frames:
        earlier = kept.setdefault(frame.structure_hash, frame)
        if frame.energy_eV is not None and earlier.energy_eV is not None:
            widest_eV = max(widest_eV, abs(frame.energy_eV - earlier.energy_eV) / len(frame.numbers))
        if len(labels_of(frame)) > len(labels_of(earlier)):
            kept[frame.structure_hash] = frame
    if removed := len(frames) - len(kept):
        gap = f"; their energies differ by up to {1000 * widest_eV:.3g} meV/atom" if widest_eV > 1e-6 else ""
        say(f"removed {removed} duplicate frame{'s' * (removed > 1)}{gap}")
    return list(kept.values())


def labels_of(frame: Labelled) -> list[str]:
    """Return which of "energies", "forces" and "stresses" the frame has."""
    labels = {
        "energies": frame.energy_eV,
        "forces": frame.forces_eV_per_A,
        "stresses": frame.stress_eV_per_A3,
    }
    return [name for name, value in labels.items() if value is not None]


def elements_of(frames: Sequence[Labelled]) -> list[str]:
    """Return the chemical symbols in these frames, in order of atomic number."""
    return [chemical_symbols[number] for number in np.unique(np.concatenate([f.numbers for f in frames]))]


def element_energies_eV(types: Sequence[Ints], energies_eV: Floats, n_elements: int) -> Floats:
    """Return the energy of an atom of each element that best explains the frames': shape (n_elements,).

    types: for each frame, its atoms' places among the elements. energies_eV: shape (n_frames,), per cell.
    A few outliers, as dimers may be, do not move the result.
    """
    counts = np.array([np.bincount(frame, minlength=n_elements) for frame in types])
    return compositions.element_energies_eV(
        counts / counts.sum(1, keepdims=True), energies_eV / counts.sum(1)
    )


def without_isolated_atoms(
    frames: Sequence[Labelled], cutoff_A: float, say: Callable[[str], None]
) -> list[Labelled]:
    """Return the frames in which some atom has a neighbour, and those with the key screen=F.

    A lone atom's energy depends on nothing that a fit can learn, and would only bias the bulk's.
    """
    kept = [frame for frame in frames if is_exempt(frame) or not is_isolated(frame, cutoff_A)]
    if not kept:
        raise no_neighbours(max(cutoff_A, ISOLATED_A))
    if removed := len(frames) - len(kept):
        say(f"left out {removed} frame{'s' * (removed > 1)} of isolated atoms, which would bias the bulk")
    return kept


def undetermined_by_fit(
    frames: Sequence[Labelled], start: Path | None, say: Callable[[str], None]
) -> list[str]:
    """Return what these frames leave undetermined, and the package `start` did too, and say so."""
    if not start and all(frame.energy_eV is None for frame in frames):
        say("no training frame has an energy, so only differences of energy at one composition are fitted")
    if determine_pressure(frames) or (start and PRESSURE not in read_undetermined(start)):
        return []
    say(
        "the frames have one volume and no stresses, which leaves the pressure open: the potential will give"
        " no stress, and in another program it must run at this volume"
    )
    return [PRESSURE]


def no_neighbours(cutoff_A: float) -> InputError:
    """Return the error for a cutoff that reaches no pair of atoms."""
    cause = f"no two atoms of a training frame are within {cutoff_A:g} Å"
    return InputError("--cutoff", cause, "Give a longer one, or check that the frames are in Å")


def summary(frames: Sequence[Labelled]) -> str:
    """Return one line on the frames, their elements and their labels."""
    counts = Counter(label for frame in frames for label in labels_of(frame))
    labels = ", ".join(f"{counts[name]} {name}" for name in ("energies", "forces", "stresses"))
    atoms = sum(len(frame.numbers) for frame in frames)
    count = f"{len(frames)} frame{'s' * (len(frames) > 1)}"
    line = f"{count}, {atoms} atoms of {' '.join(elements_of(frames))}; labels: {labels}"
    smearing = smearing_of(frames[0])
    if smearing.sigma0_eV is not None:
        line += "; the energies are free energies"
    if smearing.temperature_K:
        line += f"; the potential will hold for electrons at {smearing.temperature_K:.0f} K"
    return line
