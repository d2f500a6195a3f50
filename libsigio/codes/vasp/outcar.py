"""The DFT steps of an OUTCAR, which may join several runs."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import numpy as np

from ...reading.label_keys import stress_matrix
from ...reading.raw_frames import MAX_FRAME_ATOMS, BadFrame, RawFrame, cut_off
from ...units import Floats
from ..steps import MISREAD, add_moments, lines_after, misread, near, number, pieces, table, unrounded
from . import FERMI_DIRAC, Run

# With two spaces, only the last line of an ionic step has it.
_STEP_END = "energy  without entropy"
# Remarks on parameters name versions too. After a killed run, the next one's banner may start in mid-line.
_BANNER = re.compile(r"vasp\.\d+\.\d(?:(?<![^\n].{9})|.*\(build)")
_TYPES = "ions per type ="
_POTCAR = re.compile(r"POTCAR: +(\S+) +([A-Z][a-z]?)")
_CELL = "direct lattice vectors"
# VASP's order is xx, yy, zz, xy, yz, zx.
_TO_VOIGT = [0, 1, 2, 4, 5, 3]


def claims(head: str) -> bool:
    """What VASP prints to the terminal has the banner too, but not the line after it."""
    return bool(_BANNER.search(head) and re.search("executed on|POTCAR:", head))


def read(chunks: Iterable[str], path: Path, name: str) -> Iterator[RawFrame | BadFrame]:
    """Steps that a machine-learned force field took are passed over, as are those with no positions."""
    run = cell_A = None
    for first, piece in pieces(chunks, _STEP_END, whole_line=True):
        starts = [found.start() for found in _BANNER.finditer(piece)]
        # All but the last part are the ends of runs.
        for start, end in zip([0, *starts], [*starts, len(piece)], strict=True):
            if not (text := piece[start:end]).strip():
                continue
            line = first + piece.count("\n", 0, start)
            is_step = text.endswith("\n") and _STEP_END in text[text.rfind("\n", 0, -1) + 1 :]
            is_new = start in starts
            if not is_step:
                if (is_new or "- Iteration" in text) and "General timing" not in text:
                    yield cut_off(f"{name}:{line + text.count('\n')}")
                continue
            at = text.rfind(" POSITION ")
            source = f"{name}:{line + text.count('\n', 0, max(at, 0))}"
            try:
                if is_new or not run:
                    run = None
                    run = _run_of(text, path)
                if (found := text.rfind(_CELL)) >= 0:
                    cell_A = _cell_A(text, found)
                if at >= 0 and "(ML)" not in text[at : text.index("\n", at)]:
                    yield _frame_of(text, at, run, cell_A, source)
            except MISREAD as error:
                yield misread(source, "VASP", error)


def _run_of(header: str, path: Path) -> Run:
    if (start := header.find(_TYPES)) < 0:
        raise ValueError("the run's header is missing")
    counts = list(map(int, header[start + len(_TYPES) : header.index("\n", start)].split()))
    potcars = _POTCAR.findall(header, 0, start)[: len(counts)]
    if sum(counts) > MAX_FRAME_ATOMS or len(potcars) < len(counts):
        raise ValueError("its POTCAR lines do not match its ions per type")
    symbols = [symbol for (_, symbol), count in zip(potcars, counts, strict=True) for _ in range(count)]
    end = max(header.find("- Iteration", start), 0) or len(header)

    def tag(name: str) -> str:
        found = _tag_pattern(name).search(header, start, end)
        return found[1] if found else ""

    sigma_eV = 0.0
    if tag("ISMEAR") == str(FERMI_DIRAC):
        # It is rounded to two decimals, but VASP 6 repeats the INCAR.
        echoed = near(header[:start], "sigma", float(tag("SIGMA")), 0.005001)
        sigma_eV = next(echoed, None) or unrounded(tag("SIGMA"), path.parent / "INCAR", "sigma")
    return Run.of(symbols, potcars[0][0], tag, sigma_eV)


@cache
def _tag_pattern(name: str) -> re.Pattern[str]:
    # A pattern that starts with its word is searched for many times faster.
    return re.compile(rf"{name}(?<= {name}) *= *([^\s;]+)")


def _cell_A(text: str, start: int) -> Floats:
    # From 100 Å on, no space is left between the numbers.
    rows = (re.sub(r"(\.\d{9})(?=\d+\.)", r"\1 ", row) for row in lines_after(text, start, 3))
    return table(rows, slice(0, 3))


def _frame_of(text: str, at: int, run: Run, cell_A: Floats | None, source: str) -> RawFrame:
    if cell_A is None:
        raise ValueError("it has no lattice vectors")
    rows = table(lines_after(text, at, len(run.symbols), skip=1), slice(0, 6))
    energies = re.search(
        r"TOTEN *= *(\S+)[^>]*?entropy *= *(\S+).*sigma->0\) *= *(\S+)", text[text.rindex("TOTEN") :]
    )
    if not energies:
        raise ValueError("its energies are missing")
    scf_end = max(text.rfind("- Iteration"), 0)
    counted = re.compile(r"- Iteration[^(]*\( *(\d+)").match(text, scf_end)
    stress_kbar = None
    if (found := text.rfind("  in kB", scf_end)) >= 0:
        stress_kbar = stress_matrix(
            table([text[found + 7 : text.index("\n", found)]], slice(0, 6))[0, _TO_VOIGT]
        )
    free_eV, internal_eV, sigma0_eV = map(number, energies.groups())
    geometry = cell_A, rows[:, :3].copy()
    n_iterations = int(counted[1]) if counted else 0
    frame = run.frame(
        source, geometry, (free_eV, internal_eV, sigma0_eV), rows[:, 3:], stress_kbar, n_iterations
    )
    if (found := text.find("aborting loop", scf_end)) >= 0 and "is reached" not in text[found : found + 50]:
        frame.flaw = "its SCF loop is unconverged: it did not reach EDIFF"
    _add_magnetism(frame, text, scf_end)
    return frame


def _add_magnetism(frame: RawFrame, text: str, scf_end: int) -> None:
    if total := re.compile(r"number of electron +\S+ +magnetization +(\S.*)").search(text, scf_end):
        frame.pairs.append(("magmom", " ".join(total[1].split())))
    starts = [found for axis in "xyz" if (found := text.find(f" magnetization ({axis})", scf_end)) >= 0]
    if len(starts) in (1, 3):
        tables = [table(lines_after(text, at, len(frame.symbols), skip=2), slice(-1, None)) for at in starts]
        add_moments(frame, np.hstack(tables))
