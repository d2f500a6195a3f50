"""Which energy a label is, where the electrons' occupations were smeared."""

from typing import NamedTuple

from .label_keys import SIGMA0_KEY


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
