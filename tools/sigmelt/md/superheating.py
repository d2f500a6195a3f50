"""A first guess of the melting point, from the temperature at which a small perfect crystal gives way."""

import numpy as np

from .cells import supercell
from .dynamics import Conditions, Piston
from .material import NoResult
from .simulation import Lab

SMALL_CRYSTAL_ATOMS = 256
_TRIAL_BLOCKS = 12
# Within one trial, a perfect crystal melts at about this multiple of its melting point.
_SUPERHEATING = 1.33


def melting_guess_K(lab: Lab, pressure_GPa: float) -> float:
    """Return the melting point to about 10%, by bisecting for the limit of superheating.

    Each trial starts from the static crystal, since some crystals are stable only when hot.
    """
    cell = supercell(lab.material.crystal, SMALL_CRYSTAL_ATOMS)
    stands_K = 0.0
    melts_K = np.inf
    trial_K = _SUPERHEATING * lab.material.lindemann_K
    for number in range(1, 16):
        leg = lab.leg(f"trial {number}", cell)
        try:
            blocks = (
                leg.advance(Conditions(trial_K, Piston.LENGTHS, pressure_GPa)) for _ in range(_TRIAL_BLOCKS)
            )
            gone = any(block.solid < 0.5 for block in blocks)
        except NoResult:
            # Far above the melting point a potential may fail, or the liquid boil.
            if number > 8:
                raise
            gone = True
        stands_K, melts_K = (stands_K, trial_K) if gone else (trial_K, melts_K)
        if melts_K < 1.07 * stands_K:
            return float(np.sqrt(stands_K * melts_K)) / _SUPERHEATING
        if stands_K and melts_K < np.inf:
            trial_K = np.sqrt(stands_K * melts_K)
        else:
            trial_K *= 0.8 if gone else 1.25
    if stands_K:
        raise NoResult("no_coexistence", f"the crystal does not melt, even at {stands_K:.0f} K")
    raise NoResult("no_coexistence", f"the crystal loses its order even at {melts_K:.0f} K")
