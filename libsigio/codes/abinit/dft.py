"""The settings that fix the zero and the accuracy of ABINIT's energy."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...dmft.dft_settings import DftSettings, kpoint_spacing_per_A
from ...structure import Structure
from .geometry import elements_of
from .variables import Input, is_one_shot, stages_of

# Further variables that change the energy, with their defaults. ABINIT echoes them if they differ.
OPTIONS = {"usepawu": 0, "ecutsm": 0, "pawxcdev": 1, "usexcnhat": -1, "vdw_xc": 0, "cellcharge": 0}
_PAW_START = re.compile(rb"pspini: atom type *(\d{1,3}) +psp file is +([^\r\n]+)")
_PAW_SIZES = re.compile(rb"lmn_size= *(\d+)\).*\s+Spheres core radius: rc_sph= *(\d+\.\d+)")
# The log's account of one PAW file is shorter than this.
_PAW_BYTES = 1000


def dft_settings(variables: Input, structure: Structure) -> DftSettings:
    """Return what an input, or its echo, states. An input without `ixc` takes that of its PAW files."""
    dataset = stages_of(variables).solving

    def number(name: str, default: float | None = None) -> float:
        return float(variables.numbers(name, dataset, 1, default)[0])

    values = {
        name: f"{number(name):.5g} Ha" for name in ("ecut", "pawecutdg") if variables.find(name, dataset)
    }
    if variables.find("ixc", dataset):
        values["functional"] = f"ixc {number('ixc'):.0f}"
    changed = [name for name, default in OPTIONS.items() if number(name, default) != default]
    values["options"] = ", ".join(f"{name} {number(name):.5g}" for name in changed) or "none"
    one_shot = is_one_shot(variables) and not any(
        variables.integer("usedmft", other, 0)
        for other in variables.datasets[: variables.datasets.index(dataset)]
    )
    values["density"] = "one-shot" if one_shot else "self-consistent"
    return DftSettings(values, kpoint_spacing_per_A(structure, _n_kpoints(variables, dataset)))


def _n_kpoints(variables: Input, dataset: int) -> float:
    """Return the size of the mesh over the whole zone, or 0 where there is none."""
    if variables.find("kptrlatt", dataset):
        per_shift = abs(np.linalg.det(variables.numbers("kptrlatt", dataset, 9).reshape(3, 3)))
    else:
        per_shift = variables.numbers("ngkpt", dataset, 3, 0).prod()
    return float(np.rint(per_shift)) * variables.integer("nshiftk", dataset, 1)


def paw_settings(output: bytes, variables: Input, folder: Path) -> dict[str, str]:
    """Describe each element's PAW data as the latest job's output does, and by its file if that is there."""
    elements = elements_of(variables, stages_of(variables).solving)
    found: dict[str, set[str]] = {}
    latest = {int(match[1]): match for match in _PAW_START.finditer(output)}
    for kind, element in enumerate(elements, 1):
        if (match := latest.get(kind)) is None:
            continue
        if sizes := _PAW_SIZES.search(output, match.end(), match.end() + _PAW_BYTES):
            text = f"{int(sizes[1])} projectors within {float(sizes[2]):.5g} bohr"
            found.setdefault(f"{element} PAW", set()).add(text)
        with suppress(OSError, ValueError):
            if (path := folder / match[2].decode().strip()).is_file():
                with path.open("rb") as stream:
                    digest = hashlib.file_digest(stream, "sha256").hexdigest()
                found.setdefault(f"{element} PAW file", set()).add(f"sha256 {digest[:12]}")
    return {name: " and ".join(sorted(texts)) for name, texts in found.items()}
