"""Screening a set of labelled frames."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from threadpoolctl import threadpool_limits

from libsigio.errors import InputError
from libsigio.labelled import Labelled
from libsigio.reading.label_sources import energy_settings, label_source
from sigmelt.numerics.jit import thread_count
from sigmelt.potentials.neighbours import find_pairs

from .observations import ENERGY, OWN_FORCES, VOLUME, Observations, observe
from .outliers import outlier_causes
from .regression import ENERGY_ROWS, fit_robustly
from .systematic import check_energies, check_energies_with_stresses, check_poor_energies, check_stresses
from .zero_forces import padded_frames

MAX_ATOMS = 20_000
# A larger set is split into parts at random, so that time is linear and memory is bounded.
_FRAMES_AT_ONCE = 3000
# Twice the all-electron energy of uranium.
_ABSURD_EV_PER_ATOM = 1.6e6
# With a larger share of outliers it is no longer clear which frames are the good ones.
_MOST_OUTLIERS = 0.4
# Energies per atom this small are counted from some crystal's: cohesive ones are larger.
_COUNTED_FROM_EV_PER_ATOM = 0.5
ISOLATED_A = 6.0
KEEPING = "the key screen=F in a frame keeps it, and --no-screen keeps all"


def is_exempt(frame: Labelled) -> bool:
    """Return whether the user has exempted the frame from screening, with the key screen=F."""
    return (frame.key("screen") or "").lower() in ("f", "false", "no", "0")


def is_isolated(frame: Labelled, cutoff_A: float = 0) -> bool:
    """Return whether no atom has a neighbour within the cutoff, or within ISOLATED_A."""
    reach_A = max(cutoff_A, ISOLATED_A)
    # The closest packing of spheres leaves each this volume.
    if frame.volume_A3 < len(frame.numbers) * reach_A**3 / np.sqrt(2):
        return False
    try:
        return not len(find_pairs(frame.positions_A, frame.cell_A, reach_A, half=True).centres)
    except InputError:
        return False


def find_bad_frames(frames: Sequence[Labelled], by_source: bool = False) -> dict[int, str]:
    """Return the cause for each frame that should be set aside, by its position, in order.

    With `by_source`, a frame is compared only with those of its own labeller and setup.
    Raises InputError for a fault of the whole set or of a file, such as stresses of the wrong sign.
    """
    judged = [
        number
        for number, frame in enumerate(frames)
        if frame.has_energy_or_forces
        and len(frame.numbers) <= MAX_ATOMS
        and not (is_exempt(frame) or is_isolated(frame))
    ]
    causes = {judged[place]: cause for place, cause in _placeholders([frames[n] for n in judged]).items()}
    rest = [number for number in judged if number not in causes]
    outliers: dict[int, str] = {}
    with threadpool_limits(thread_count()):
        for part in _parts(frames, rest, by_source):
            seen = observe([frames[n] for n in part])
            if padded := {part[place]: cause for place, cause in padded_frames(seen).items()}:
                causes |= padded
                part = [n for n in part if n not in padded]
                _check_some_forces(frames, part, padded)
                seen = observe([frames[n] for n in part])
            outliers |= {
                part[place]: cause for place, cause in _outliers([frames[n] for n in part], seen).items()
            }
    if len(outliers) > _MOST_OUTLIERS * len(rest):
        cause = (
            f"{len(outliers)} of {len(rest)} frames contradict the others, too many to tell which are right:"
            f" here {outliers[min(outliers)]}"
        )
        remedy = "Give frames of one program and one setup, or pass --no-screen if they are"
        raise InputError(frames[min(outliers)].where, cause, remedy)
    return dict(sorted((causes | outliers).items()))


def screened(
    frames: Sequence[Labelled], say: Callable[[str], None], by_source: bool = False
) -> list[Labelled]:
    """Return the frames that pass, and name each of the others with its cause."""
    causes = find_bad_frames(frames, by_source)
    for number, cause in causes.items():
        say(f"set aside {frames[number].where}: {cause}")
    if causes:
        say(f"screening set aside {len(causes)} of {len(frames)} frames; {KEEPING}")
    return [frame for number, frame in enumerate(frames) if number not in causes]


def placeholder_cause(frame: Labelled) -> str | None:
    """Return why the energy is none that a calculation gave, where the frame alone shows that."""
    if frame.energy_eV is None or is_exempt(frame):
        return None
    if abs(frame.energy_eV) > _ABSURD_EV_PER_ATOM * len(frame.numbers):
        return f"its energy of {frame.energy_eV:.3g} eV is absurd"
    if frame.energy_eV == 0 and not is_isolated(frame):
        return "its energy is exactly zero, as a failed run leaves it"
    return None


def _placeholders(frames: Sequence[Labelled]) -> dict[int, str]:
    causes = {number: cause for number, frame in enumerate(frames) if (cause := placeholder_cause(frame))}
    others_eV = [
        f.energy_eV / len(f.numbers) for n, f in enumerate(frames) if f.energy_eV and n not in causes
    ]
    if causes and not others_eV:
        remedy = "Name the right --energy-key, or pass --energy-key none to use the forces alone"
        raise InputError(frames[min(causes)].where, "every energy is zero or absurd", remedy)
    zeros = [number for number in causes if frames[number].energy_eV == 0]
    # One zero may be the frame from which the others are counted. The model then decides.
    if len(zeros) == 1 and np.quantile(np.abs(others_eV), 0.25) < _COUNTED_FROM_EV_PER_ATOM:
        del causes[zeros[0]]
    return causes


def _parts(frames: Sequence[Labelled], numbers: list[int], by_source: bool) -> Iterator[list[int]]:
    sources = defaultdict(list)
    for number in numbers:
        settings = energy_settings(frames[number].key("calculator_settings") or "")
        sources[(settings, *label_source(frames[number]).values()) if by_source else ()].append(number)
    for members in sources.values():
        shuffled = np.random.default_rng(0).permutation(members)
        for part in np.array_split(shuffled, len(members) // _FRAMES_AT_ONCE + 1):
            yield sorted(part.tolist())


def _check_some_forces(frames: Sequence[Labelled], others: list[int], padded: dict[int, str]) -> None:
    if not any(forces is not None and forces.any() for forces in (frames[n].forces_eV_per_A for n in others)):
        remedy = "No frame has any force. Name the right --forces-key, or pass --forces-key none"
        raise InputError(frames[min(padded)].where, padded[min(padded)], remedy)


def _outliers(frames: Sequence[Labelled], seen: Observations) -> dict[int, str]:
    has = np.isfinite(seen.labels).any(0)
    if has[ENERGY] and has[OWN_FORCES]:
        check_energies(frames, seen)
    if has[VOLUME]:
        check_stresses(frames, seen)
    from_slopes = cache(lambda: fit_robustly(seen, without=(ENERGY_ROWS,)))
    if np.isfinite(seen.labels[:, [ENERGY, VOLUME]]).all(1).any():
        check_energies_with_stresses(frames, seen, from_slopes())
    fit = fit_robustly(seen)
    if has[ENERGY] and has[OWN_FORCES]:
        check_poor_energies(frames, seen, fit, from_slopes)
    return outlier_causes(seen, fit)
