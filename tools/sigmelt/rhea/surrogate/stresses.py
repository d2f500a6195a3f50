"""A check on the sign and unit of the stresses, which files do not state and converters get wrong."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from libsigio.errors import InputError
from libsigio.units import Floats

from ..samples import Sample

# Three times the bulk modulus of iron in the Earth's core. Most solids in GPa, and all in kbar, are above it.
_STIFFEST_EV_PER_A3 = 30
_SIGNIFICANCE = 5


def check_stresses(samples: Sequence[Sample]) -> None:
    """Raise InputError if a file's cells pull less as they expand, or are stiffer than any solid."""
    files = defaultdict(list)
    for frame in (sample.frame for sample in samples):
        if frame.stress_eV_per_A3 is not None:
            shares = np.bincount(frame.numbers, minlength=119) / len(frame.numbers)
            state = np.log(frame.volume_A3 / len(frame.numbers)), np.trace(frame.stress_eV_per_A3) / 3
            files[frame.source.rpartition(":")[0]].append([*state, *shares])
    for name, rows in files.items():
        bulk, error = _bulk_modulus_eV_per_A3(np.array(rows))
        if bulk < -_SIGNIFICANCE * error or bulk - _SIGNIFICANCE * error > _STIFFEST_EV_PER_A3:
            cause = f"its stresses give a bulk modulus of {bulk:.3g} eV/Å³, so their sign or unit is wrong"
            remedy = (
                "Give stress in eV/Å³, positive under tension, or a virial in eV; or pass --stress-key none"
            )
            raise InputError(name, cause, remedy)


def _bulk_modulus_eV_per_A3(rows: Floats) -> tuple[float, float]:
    """The slope of tension in ln V at fixed composition, and its standard error."""
    shares = rows[:, 2:][:, rows[:, 2:].any(0)]
    log_volumes, tensions = (rows[:, :2] - shares @ np.linalg.lstsq(shares, rows[:, :2])[0]).T
    freedom = len(rows) - shares.shape[1] - 1
    # Over less than 2% of volume, heat and ordering move the pressure as much as the volume does.
    if freedom < 5 or log_volumes.std() < 0.02:
        return 0, np.inf
    slope = log_volumes @ tensions / (log_volumes @ log_volumes)
    return slope, np.linalg.norm(tensions - slope * log_volumes) / np.sqrt(freedom) / np.linalg.norm(
        log_volumes
    )
