"""Quantum ESPRESSO as a labeller of non-magnetic PBE iron at core pressures, in cells of 30 to 50 atoms."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from ase.calculators.espresso import Espresso, EspressoProfile
from ase.units import Rydberg, kB

ELECTRONIC_TEMPERATURE_K = 6200
# In an orthorhombic cell this point cancels the leading errors of the sum over k (Baldereschi's point).
ONE_POINT = {"kpts": np.array([[0.25, 0.25, 0.25, 1.0]])}
# A check uses only energies, whose error is of second order in that of the density.
ENERGIES_ONLY = {"tstress": False, "conv_thr": 1e-3}


def soft() -> Espresso:
    """The ultrasoft pseudopotential of Fe.pbe-soft16.in, at one k-point."""
    return _calculator("Fe.pbe-soft16.UPF", 40, 160, ONE_POINT)


def paw(**changes: object) -> Espresso:
    """The PAW set of pslibrary 1.0.0, at about the cutoffs that it suggests."""
    return _calculator("Fe.pbe-spn-kjpaw_psl.1.0.0.UPF", 70, 490, ONE_POINT, **changes)


def paw_check() -> Espresso:
    """As `paw`, for energies only."""
    return paw(**ENERGIES_ONLY)


def mesh_check() -> Espresso:
    """As `soft`, on a shifted 2×2×2 mesh."""
    mesh = {"kpts": (2, 2, 2), "koffset": (1, 1, 1)}
    return _calculator("Fe.pbe-soft16.UPF", 40, 160, mesh, **ENERGIES_ONLY)


def _calculator(
    pseudopotential: str, ecutwfc_Ry: int, ecutrho_Ry: int, k_points: dict[str, Any], **changes: object
) -> Espresso:
    settings = {
        "tprnfor": True,
        "tstress": True,
        "disk_io": "none",
        "ecutwfc": ecutwfc_Ry,
        "ecutrho": ecutrho_Ry,
        "occupations": "smearing",
        "smearing": "fd",
        "degauss": round(kB * ELECTRONIC_TEMPERATURE_K / Rydberg, 8),
        "nosym": True,
        "mixing_mode": "local-TF",
        "mixing_beta": 0.4,
        "diago_david_ndim": 4,
        "conv_thr": 2e-4,
    }
    return Espresso(
        profile=EspressoProfile(
            os.environ.get("PW_COMMAND", "pw.x"), Path(__file__).resolve().parent / "pseudo"
        ),
        pseudopotentials={"Fe": pseudopotential},
        input_data=settings | changes,
        **k_points,
    )
