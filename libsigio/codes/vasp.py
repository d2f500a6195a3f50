"""What ASE does not read from a run of VASP."""

import re

from ..smearing import Smearing
from ..units import BOLTZMANN_EV_PER_K

OUTPUT = "OUTCAR"
_FERMI_DIRAC, _DEFAULT_SIGMA_EV = -1, 0.2


def read_smearing(outcar: str, sigma_eV: float | None, sigma0_eV: float) -> Smearing:
    """`sigma_eV` is the INCAR's SIGMA, which the OUTCAR rounds to two decimals."""
    method = re.findall(r"ISMEAR\s*=\s*(-?\d+);", outcar)
    terms_eV = re.findall(r"EENTRO\s*=\s*(\S+)", outcar)
    if not (method and terms_eV and int(method[-1]) == _FERMI_DIRAC):
        return Smearing(sigma0_eV=sigma0_eV)
    return Smearing((sigma_eV or _DEFAULT_SIGMA_EV) / BOLTZMANN_EV_PER_K, float(terms_eV[-1]), sigma0_eV)
