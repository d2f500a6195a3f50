"""The ionic steps of an output of pw.x, which may join several runs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ase.data import atomic_numbers

from ...reading.raw_frames import BadFrame, RawFrame, cut_off
from ...units import BOHR_A, RYDBERG_EV, Floats
from ..steps import (
    MISREAD,
    add_moments,
    lines_after,
    misread,
    number,
    pieces,
    program_keys,
    step_frame,
    table,
    unrounded,
    value_after,
)  # fmt: skip
from . import WIDTH, smearing_at

_BANNER = "Program PWSCF"
_SCF_START = "Self-consistent Calculation"
_ENERGY = re.compile(r"\n!+ +total energy *= *(\S+)")
_FORCE = re.compile(r"force = *(.*)\n")
# After the header's geometry, these say that a restart has replaced it by one that is not printed.
_RESTART = re.compile("from input discarded|New effective cutoffs")
_DISPERSIONS = {"Dispersion Correction": "d2", "DFT-D3 Dispersion": "d3", "Dispersion XDM Correction": "xdm"}


@dataclass
class _Run:
    """A run, at its latest geometry."""

    symbols: list[str]
    alat_A: float
    cell_A: Floats
    positions_A: Floats
    settings: dict[str, object]
    threshold_Ry: float
    # The line on k-points and smearing.
    occupations: str
    degauss_Ry: float | None
    has_geometry: bool = True


def claims(head: str) -> bool:
    """Say whether a file that starts with `head` is an output of pw.x."""
    return bool(re.search(rf"^ *{_BANNER} +v", head, re.MULTILINE))


def read(chunks: Iterable[str], path: Path, name: str) -> Iterator[RawFrame | BadFrame]:
    """A restart's first step is passed over, as its positions are not printed."""
    run = None
    for line, piece in pieces(chunks, _SCF_START):
        for position, text in enumerate(piece.split(_BANNER)):
            source = f"{name}:{line}"
            line += text.count("\n")
            goes_on = text.endswith(_SCF_START)
            try:
                if position:
                    run = None
                    if goes_on:
                        run = _run_of(text, path)
                    else:
                        yield _without_scf(text, source)
                elif run:
                    # A hybrid functional has several loops at one geometry, and only the last one counts.
                    if "ATOMIC_POSITIONS" in text or not goes_on:
                        frame = _frame_of(text, run, source)
                        if run.has_geometry or isinstance(frame, BadFrame):
                            yield frame
                    if goes_on:
                        _move(run, text)
            except MISREAD as error:
                # The geometry of the run's later steps is not known either.
                run = None
                yield misread(source, "pw.x", error)


def _without_scf(text: str, source: str) -> BadFrame:
    if "Band Structure Calculation" in text:
        return BadFrame(
            source, "the run is not self-consistent", "Give the output of an scf run", damaged=False
        )
    return cut_off(source, "the run")


def _run_of(header: str, path: Path) -> _Run:
    n_atoms = int(value_after(header, "number of atoms/cell"))
    alat_A = float(value_after(header, "celldm(1)")) * BOHR_A
    axes = lines_after(header, header.index("crystal axes:"), 3)
    start = header.index("positions (alat units)")
    sites = lines_after(header, start, n_atoms)
    cell_A, positions_A = (
        alat_A * table((row.rpartition("(")[2].replace(")", " ") for row in part), slice(0, 3))
        for part in (axes, sites)
    )
    # Each label's pseudopotential names its element, unless its file does not.
    species = header[header.rfind("atomic species   valence", 0, start) : start].partition("\n\n")[0]
    rows = (row.replace("(", " ").split() for row in species.splitlines()[1:])
    named = {row[0]: row[3] for row in rows if len(row) > 4 and row[3].capitalize() in atomic_numbers}
    labels = [row.split()[1] for row in sites]
    elements = {label: _element(named.get(label, label)) for label in set(labels)}
    # The functional's numbers are the same in every version, and its names are not.
    functional = "".join(re.findall(r"Exchange-correlation[^(]*\(([\d\s]*)", header)[:1]).split()
    # Later versions print more of them, for van der Waals and meta-GGA terms.
    while len(functional) > 4 and functional[-1] == "0":
        functional.pop()
    settings = {"ecutwfc": float(value_after(header, "kinetic-energy cutoff")), "xc": " ".join(functional)}
    occupations = "".join(re.findall(r"number of k points=.*", header)[:1])
    width = WIDTH.search(occupations)
    given = re.search(r"Reading input from (.*)", header)
    input_path = path.parent / (given[1].strip().rpartition("/")[2] if given else f"{path.stem}.in")
    run = _Run(
        [elements[label] for label in labels],
        alat_A,
        cell_A,
        positions_A,
        settings,
        float(value_after(header, "convergence threshold") or "inf"),
        occupations,
        unrounded(width[1], input_path, "degauss") if width else None,
        not _RESTART.search(header, start),
    )
    _move(run, header[start:])
    return run


def _element(label: str) -> str:
    return label[:2].capitalize() if label[:2].capitalize() in atomic_numbers else label[0].upper()


def _move(run: _Run, text: str) -> None:
    """Take the geometry that the text ends with."""
    for card in ("CELL_PARAMETERS", "ATOMIC_POSITIONS"):
        if (start := text.rfind(card)) < 0:
            continue
        unit = text[start : text.index("\n", start)].lower()
        size_A = BOHR_A if "bohr" in unit else 1.0 if "angstrom" in unit else run.alat_A
        if card == "CELL_PARAMETERS":
            own = re.search(r"alat *= *([\d.]+)", unit)
            run.cell_A = table(lines_after(text, start, 3), slice(0, 3)) * (
                float(own[1]) * BOHR_A if own else size_A
            )
        else:
            rows = table(lines_after(text, start, len(run.symbols)), slice(1, 4))
            run.positions_A = rows @ run.cell_A if "crystal" in unit else rows * size_A
            run.has_geometry = True


def _frame_of(text: str, run: _Run, source: str) -> RawFrame | BadFrame:
    geometry = run.cell_A, run.positions_A
    dispersion = next((name for term, name in _DISPERSIONS.items() if value_after(text, term)), None)
    keys = program_keys("Quantum ESPRESSO", run.settings | ({"vdw_corr": dispersion} if dispersion else {}))
    if "convergence NOT achieved" in text:
        flaw = "its SCF loop is unconverged: pw.x stopped"
        return RawFrame(source, run.symbols, *geometry, keys, flaw=flaw, is_output=True)
    start = text.find("Forces acting on atoms")
    rows = _FORCE.findall(text, start, max(text.find("Total force", start), 0)) if start >= 0 else []
    scf_end = text.rfind("convergence has been achieved")
    energies = list(_ENERGY.finditer(text))
    if scf_end < 0 or not energies or not (rows or "JOB DONE" in text):
        return cut_off(source)
    free_eV = number(energies[-1][1]) * RYDBERG_EV
    forces = table(rows[: len(run.symbols)], slice(0, 3)) * (RYDBERG_EV / BOHR_A) if rows else None
    stress = None
    if (start := text.find("total   stress")) >= 0:
        if text.count("\n", start) < 4:
            return cut_off(source)
        stress = table(lines_after(text, start, 3), slice(0, 3)) * -(RYDBERG_EV / BOHR_A**3)
    results = text[max(text.rfind("End of self-consistent calculation"), 0) :]
    smearing = smearing_at(run.occupations + results, run.degauss_Ry, free_eV)
    frame = step_frame(source, run.symbols, geometry, keys, free_eV, smearing, forces, stress)
    # With scf_must_converge off, pw.x claims convergence after its last iteration. It prints two digits.
    errors_Ry = re.findall(r"estimated scf accuracy *< *(\S+)", results)
    if errors_Ry and not number(errors_Ry[-1]) <= 1.1 * run.threshold_Ry:
        frame.flaw = f"its SCF loop is unconverged: the estimated error is {errors_Ry[-1]} Ry, over conv_thr"
    if "External forces energy" in results:
        frame.flaw = "its energy and forces include those of the card ATOMIC_FORCES"
    _add_magnetism(frame, text, results)
    return frame


def _add_magnetism(frame: RawFrame, text: str, results: str) -> None:
    if total := re.search(r"total magnetization *= *(.*?) *Bohr", results):
        frame.pairs.append(("magmom", " ".join(total[1].split())))
        rows = re.findall(r"magn[=:] *(\S+)", text) or re.findall(r" magnetization : *(.*)", text)
        if rows:
            last = rows[-len(frame.symbols) :]
            add_moments(frame, np.array([list(map(number, row.split())) for row in last]))
