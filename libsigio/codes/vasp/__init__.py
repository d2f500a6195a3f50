"""VASP. Here is what its two outputs share; `outcar` and `vasprun` read their frames."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ...reading.raw_frames import RawFrame
from ...reading.smearing import Smearing
from ...units import BOLTZMANN_EV_PER_K, GPA_EV_PER_A3, Floats
from ..steps import program_keys, step_frame

OUTPUT = "OUTCAR"
FERMI_DIRAC = -1
# VASP prints pressures, which are positive under compression.
KBAR_EV_PER_A3 = GPA_EV_PER_A3 / 10
_DEFAULT_SIGMA_EV = 0.2
# With no GGA tag, the functional is that of the POTCAR.
_GGA_OF_POTCAR = {"PAW_PBE": "PE", "PAW_GGA": "91", "PAW": "CA"}
# From here on, ICHARG keeps the density fixed.
_FIXED_DENSITY = 10


def read_smearing(outcar: str, sigma_eV: float | None, sigma0_eV: float) -> Smearing:
    """`sigma_eV` is the INCAR's SIGMA, which the OUTCAR rounds to two decimals."""
    method = re.findall(r"ISMEAR\s*=\s*(-?\d+);", outcar)
    terms_eV = re.findall(r"EENTRO\s*=\s*(\S+)", outcar)
    if not (method and terms_eV and int(method[-1]) == FERMI_DIRAC):
        return Smearing(sigma0_eV=sigma0_eV)
    return Smearing((sigma_eV or _DEFAULT_SIGMA_EV) / BOLTZMANN_EV_PER_K, float(terms_eV[-1]), sigma0_eV)


@dataclass(frozen=True)
class Run:
    """What holds for all the ionic steps of a run."""

    symbols: list[str]
    nelm: float
    # With Fermi-Dirac smearing.
    sigma_eV: float | None
    keys: list[tuple[str, str]]
    flaw: str | None

    @classmethod
    def of(cls, symbols: list[str], potcar: str, tag: Callable[[str], str], sigma_eV: float) -> Run:
        """`tag` returns a parameter's value, or nothing. `potcar` is the first word of a POTCAR's title."""
        settings = {
            "encut": round(float(tag("ENCUT") or 0), 1),
            "gga": tag("GGA").strip("-").upper() or _GGA_OF_POTCAR.get(potcar),
            "metagga": tag("METAGGA").upper() not in ("", "F", "--", "NONE"),
            "lhfcalc": tag("LHFCALC") == "T",
            "ivdw": int(tag("IVDW") or 0),
        }
        is_fixed = int(tag("ICHARG") or 0) >= _FIXED_DENSITY
        return cls(
            symbols,
            int(tag("NELM")) if tag("NELM").isdecimal() else float("inf"),
            sigma_eV if tag("ISMEAR") == str(FERMI_DIRAC) else None,
            program_keys("VASP", settings if settings["encut"] else {}),
            f"the run is not self-consistent (ICHARG = {tag('ICHARG')})" if is_fixed else None,
        )

    def frame(
        self,
        source: str,
        geometry: tuple[Floats, Floats],
        energies_eV: tuple[float, float, float],
        forces_eV_per_A: Floats | None,
        stress_kbar: Floats | None,
        n_iterations: int,
    ) -> RawFrame:
        """`energies_eV` are the free energy, the one without entropy, and the one for no smearing."""
        free_eV, internal_eV, sigma0_eV = energies_eV
        smearing = Smearing(sigma0_eV=sigma0_eV)
        if self.sigma_eV:
            smearing = Smearing(
                self.sigma_eV / BOLTZMANN_EV_PER_K, round(free_eV - internal_eV, 8), sigma0_eV
            )
        stress = None if stress_kbar is None else -KBAR_EV_PER_A3 * stress_kbar
        frame = step_frame(
            source, self.symbols, geometry, self.keys, free_eV, smearing, forces_eV_per_A, stress
        )
        frame.flaw = self.flaw
        # VASP 5 says that EDIFF was reached even where it ran out of iterations.
        if n_iterations >= self.nelm:
            frame.flaw = f"its SCF loop is unconverged: it took all NELM = {self.nelm} iterations"
        return frame
