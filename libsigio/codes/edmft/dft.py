"""The settings that fix the zero and the accuracy of WIEN2k's energy."""

import re
from collections import defaultdict
from contextlib import suppress

import numpy as np

from ...dmft.dft_settings import DftSettings, kpoint_spacing_per_A
from ...errors import InputError
from ...formats.tables import to_float
from ...storage.files import read_head
from ..text import read_input
from ..wien2k import Crystal
from .folder import case_file

# A job begins case.scf anew and keeps its settings, so the first step tells them.
_SCF_BYTES = 2**20
_IN_SCF = {
    "functional": r"^:POT *: *POTENTIAL OPTION +(\w[\w ]*)",
    "GMAX": r"^:GMA *:.*CUT-OFF +(\d+\.\d+)",
}


def dft_settings(crystal: Crystal) -> DftSettings:
    """Return what a run's files state. RKmax is case.in1's, since the log's changes with the cell."""

    def head(extension: str, size: int = 4096) -> str:
        with suppress(InputError):
            if path := case_file(crystal.path.parent, extension):
                return read_head(path, size).decode(errors="replace")
        return ""

    values = {}
    if match := re.match(r".*\n *(\d+\.?\d*)", head("in1") or head("in1c")):
        values["RKmax"] = f"{float(match[1]):g}"
    scf = head("scf", _SCF_BYTES)
    for name, pattern in _IN_SCF.items():
        if match := re.search(pattern, scf, re.M):
            values[name] = " ".join(match[1].split())
    radii_bohr = defaultdict(set)
    per_kind = re.findall(r"RMT= *(\d*\.\d+) +Z:", read_input(crystal.path))
    if len(per_kind) == len(crystal.local_axes):
        for symbol, kind in zip(crystal.structure.symbols, crystal.kinds, strict=True):
            radii_bohr[symbol].add(f"{to_float(per_kind[kind]):g} bohr")
    values |= {f"{symbol} RMT": " and ".join(sorted(radii)) for symbol, radii in radii_bohr.items()}
    # The first row of case.klist ends with the divisions of the mesh, three columns each.
    mesh = re.match(r".*div: \(" + r"(  \d| \d\d|\d{3})" * 3 + r"\)", head("klist"))
    n_kpoints = float(np.prod([int(count) for count in mesh.groups()])) if mesh else 0
    return DftSettings(values, kpoint_spacing_per_A(crystal.structure, n_kpoints))
