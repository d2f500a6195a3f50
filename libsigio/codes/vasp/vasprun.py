"""The DFT steps of a vasprun.xml. One that was killed or joined is not XML, so it is searched as text."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ...reading.raw_frames import BadFrame, RawFrame, cut_off
from ...units import Floats
from ..steps import MISREAD, misread, number, pieces, table
from . import KBAR_EV_PER_A3, Run

_STEP_END = "</calculation>"
_ATOM = re.compile(r"<rc>\s*<c>\s*(\w+)")
# Where VASP cuts an element's name short.
_CUT_NAMES = {"X": "Xe", "r": "Zr"}


def claims(head: str) -> bool:
    """Say whether a file that starts with `head` is a vasprun.xml."""
    return head.lstrip().startswith("<") and "<modeling>" in head


def read(chunks: Iterable[str], path: Path, name: str) -> Iterator[RawFrame | BadFrame]:
    """Steps that a machine-learned force field took have no SCF loop, and are passed over."""
    header = ""
    run = None
    for line, piece in pieces(chunks, _STEP_END):
        for position, text in enumerate(piece.split("<modeling>")):
            start = text.rfind("<calculation>")
            source = f"{name}:{line + text.count('\n', 0, max(start, 0))}"
            line += text.count("\n")
            if position:
                header = text[:start]
                run = None
            if not text.endswith(_STEP_END):
                if (position or start >= 0) and "</modeling>" not in text:
                    yield cut_off(source)
            elif "</scstep>" in text[start:]:
                try:
                    if not run:
                        run = _run_of(header)
                        pressure_eV_per_A3 = float(_value(header, "PSTRESS") or 0) * KBAR_EV_PER_A3
                    yield _frame_of(text[start:], run, pressure_eV_per_A3, source)
                except MISREAD as error:
                    yield misread(source, "VASP", error)


def _value(text: str, name: str, start: int = 0) -> str:
    if (found := text.find(f'name="{name}"', start)) < 0:
        return ""
    return text[text.index(">", found) + 1 : text.index("<", found)].strip()


def _run_of(header: str) -> Run:
    start = header.index('<array name="atoms"')
    names = _ATOM.findall(header, start, header.index("</array>", start))
    potcar = re.compile(r"<c> *(PAW\w*) ").search(header, start)
    # The INCAR's own words come first, and then the values that were used.
    used = max(header.find("<parameters>"), 0)

    def tag(name: str) -> str:
        return _value(header, "ENMAX" if name == "ENCUT" else name, used) or _value(header, name)

    symbols = [_CUT_NAMES.get(name, name) for name in names]
    return Run.of(symbols, potcar[1] if potcar else "", tag, float(tag("SIGMA") or 0))


def _vectors(text: str, name: str) -> Floats | None:
    if (start := text.find(f'<varray name="{name}"')) < 0:
        return None
    return table(re.findall(r"<v>([^<]*)", text[start : text.index("</varray>", start)]), slice(0, 3))


def _frame_of(step: str, run: Run, pressure_eV_per_A3: float, source: str) -> RawFrame:
    last = step.rindex("<scstep>")
    results = step[step.index("</scstep>", last) :]
    cell_A, fractions, forces, stress_kbar = (
        _vectors(results, name) for name in ("basis", "positions", "forces", "stress")
    )
    if cell_A is None or fractions is None or (stress_kbar is not None and len(stress_kbar) != 3):
        raise ValueError("its structure or stress is incomplete")
    # The step's own free energy has the van der Waals term, but also PV, and VASP 5 misnames the other two.
    free_eV = number(_value(results, "e_fr_energy")) - pressure_eV_per_A3 * abs(float(np.linalg.det(cell_A)))
    scf_eV = [number(_value(step, name, last)) for name in ("e_fr_energy", "e_wo_entrp", "e_0_energy")]
    free_eV, internal_eV, sigma0_eV = (round(free_eV + energy_eV - scf_eV[0], 8) for energy_eV in scf_eV)
    energies_eV = free_eV, internal_eV, sigma0_eV
    return run.frame(
        source, (cell_A, fractions @ cell_A), energies_eV, forces, stress_kbar, step.count("<scstep>")
    )
