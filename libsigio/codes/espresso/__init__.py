"""Quantum ESPRESSO's pw.x: its smearing and its failures. `output` reads its frames."""

import re

from ...reading.smearing import Smearing
from ...units import BOLTZMANN_EV_PER_K, RYDBERG_EV

INPUT = "espresso.pwi"
OUTPUT = "espresso.pwo"
ERRORS = "espresso.err"
WIDTH = re.compile(r"smearing, width \(Ry\)= *([\d.]+)")


def read_smearing(input_text: str, output_text: str, free_energy_eV: float) -> Smearing | None:
    """Return None for fixed occupations. `free_energy_eV` is the energy of the line that starts with `!`."""
    # The output rounds the width to four decimals.
    width = re.search(r"degauss\s*=\s*'?([\d.+\-ed]+)", input_text.lower())
    return smearing_at(output_text, float(width[1].replace("d", "e")) if width else None, free_energy_eV)


def smearing_at(output_text: str, degauss_Ry: float | None, free_energy_eV: float) -> Smearing | None:
    """As `read_smearing`, for a known width."""
    terms_Ry = re.findall(r"smearing contrib\. \(-TS\)\s*=\s*(\S+)", output_text)
    if not terms_Ry:
        return Smearing() if "(tetrahedron method)" in output_text else None
    minus_ts_eV = float(terms_Ry[-1]) * RYDBERG_EV
    name = "".join(re.findall(r" (\S+) smearing, width", output_text)[:1]).lower()
    if name not in ("fermi-dirac", "gaussian"):
        # The other smearings are built so that the free energy has no term of second order.
        return Smearing(sigma0_eV=free_energy_eV)
    sigma0_eV = free_energy_eV - minus_ts_eV / 2
    if name == "gaussian" or not degauss_Ry:
        return Smearing(sigma0_eV=sigma0_eV)
    return Smearing(degauss_Ry * RYDBERG_EV / BOLTZMANN_EV_PER_K, minus_ts_eV, sigma0_eV)


def read_failure(output_text: str) -> str | None:
    """Return the program's own words for why it stopped."""
    found = re.search(r"convergence NOT achieved.*|Error in routine[^%]*", output_text)
    return " ".join(found[0].split()) if found else None
