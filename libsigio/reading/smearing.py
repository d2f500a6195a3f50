"""Which energy a label is, where the electrons' occupations were smeared."""

from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from .label_keys import SIGMA0_KEY

if TYPE_CHECKING:
    from ..labelled import Labelled


class Smearing(NamedTuple):
    """Only Fermi-Dirac smearing has an electronic temperature, and an entropy that is physical."""

    temperature_K: float | None = None
    # The term of the free energy, per cell. It is negative.
    minus_ts_eV: float | None = None
    # The energy extrapolated to no smearing, per cell.
    sigma0_eV: float | None = None


def is_within_reach(electrons_K: float, ions_K: float) -> bool:
    """Tell whether the electronic entropy can carry a result from the first temperature to the second."""
    return 0.5 <= electrons_K / ions_K <= 2


def smearing_keys(smearing: Smearing | None, free_energy_eV: float) -> dict[str, str]:
    """Return the keys of `mlip-labels/2` that say which energy a label is."""
    if smearing is None:
        return {"energy_kind": "potential"}
    numbers = {
        "free_energy": free_energy_eV,
        SIGMA0_KEY: smearing.sigma0_eV,
        "electronic_temperature_K": smearing.temperature_K and round(smearing.temperature_K, 1),
        "minus_ts_eV": smearing.minus_ts_eV,
    }
    stated = {key: repr(float(value)) for key, value in numbers.items() if value is not None}
    return {"energy_kind": "free" if smearing.temperature_K else "smeared", **stated}


def smearing_of(frame: Labelled) -> Smearing:
    """Return what a frame says, whose energy is the free energy."""
    temperature_K, minus_ts_eV, sigma0_eV = (
        _number(frame, key) for key in ("electronic_temperature_K", "minus_ts_eV", SIGMA0_KEY)
    )
    if minus_ts_eV is None and sigma0_eV is not None and frame.energy_eV is not None:
        # With Fermi-Dirac smearing, programs extrapolate to E − TS/2.
        minus_ts_eV = 2 * (frame.energy_eV - sigma0_eV)
    return Smearing(temperature_K, minus_ts_eV, sigma0_eV)


def _number(frame: Labelled, key: str) -> float | None:
    with suppress(ValueError):
        if abs(number := float(frame.key(key) or "")) < float("inf"):
            return number
    return None
