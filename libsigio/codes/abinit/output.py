"""The ground states of an output file (.abo) of ABINIT 9 or later: every ionic step of every dataset."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ...reading.raw_frames import BadFrame, RawFrame, cut_off
from ...reading.smearing import Smearing
from ...units import BOHR_A, BOLTZMANN_EV_PER_K, HARTREE_EV, Floats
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
    value_after,
)  # fmt: skip

_BANNER = re.compile(r"\.Version \S+ of ABINIT")
_SCF_START = "--- !BeginCycle"
# Values of occopt.
_FERMI_DIRAC = 3
_GAUSSIAN = 7
# ABINIT fills what it did not compute with 9.99E+99.
_UNDEFINED = 1e90


def claims(head: str) -> bool:
    """The log has the banner too, but further down."""
    return bool(_BANNER.match(head.lstrip()))


def read(chunks: Iterable[str], path: Path, name: str) -> Iterator[RawFrame | BadFrame]:
    """Yield a frame for each SCF cycle of a main output that arrives in `chunks`. `name` is for messages."""
    header = dataset = ""
    for line, piece in pieces(chunks, _SCF_START):
        for position, text in enumerate(_BANNER.split(piece)):
            source = f"{name}:{line}"
            line += text.count("\n")
            if position:
                header = text
                dataset = ""
                if fault := _fault_of(header, source):
                    yield fault
                    header = ""
            elif (
                header
                and value_after(dataset, "optdriver") == "0"
                and value_after(dataset, "iscf")[:1] != "-"
            ):
                try:
                    yield _frame_of(text.partition("== DATASET")[0], header, dataset, source)
                except MISREAD as error:
                    yield misread(source, "ABINIT", error)
            if (start := text.rfind("--- !DatasetInfo")) >= 0:
                dataset = text[start:].partition("\n...")[0]


def _fault_of(header: str, source: str) -> BadFrame | None:
    if re.search(r"usedmft\d* +[1-9]", header):
        return BadFrame(source, "it is a DFT+DMFT run", "Take its labels with dmft-labels", damaged=False)
    if header.endswith(_SCF_START):
        return None
    if "Calculation completed" in header or " ETOT " in header:
        cause = "it has no self-consistent ground state as ABINIT 9 and later print it"
        return BadFrame(source, cause, "Convert the run's _GSR.nc or _HIST.nc file", damaged=False)
    return cut_off(source, "the run")


def _integer(name: str, header: str, dataset: str) -> int | None:
    """Return an input variable's value in this dataset. The header leaves out those at their default."""
    found = re.search(rf" {name}(?:{value_after(dataset, 'dtset')})? +(-?\d+)", header)
    return int(found[1]) if found else None


def _rows(results: str, name: str) -> list[list[str]]:
    found = re.search(rf"\n{name} *:.*((?:\n+- \[.*)+)", results)
    return [re.findall(r"[^\s,\[\]]+", row[2:]) for row in found[1].split("\n") if row] if found else []


def _tensor(results: str, name: str, size: float) -> Floats | None:
    values = np.array(_rows(results, name), float)
    return None if not values.size or (abs(values) > _UNDEFINED).all() else values * size


def _frame_of(text: str, header: str, dataset: str, source: str) -> RawFrame | BadFrame:
    scf, _, rest = text.partition("--- !ResultsGS")
    results, ended, after = rest.partition("\n...")
    if not ended:
        return cut_off(source)
    sites = _rows(results, "xred")
    cell_A = np.array(_rows(results, "lattice_vectors"), float).reshape(3, 3) * BOHR_A
    fractions = _precise(np.array([site[:3] for site in sites], float), cell_A, after)
    # The summary has nine digits, and the loop's last line has more.
    energy = number(value_after(results, "etotal"))
    last = float("".join(re.findall(r"\n ETOT *\d+ *(-?\d+\.\d+)", scf)[-1:]) or "nan")
    free_eV = (last if abs(last - energy) < 1e-8 * abs(energy) else energy) * HARTREE_EV
    settings = {"ecut": float(value_after(dataset, "{ecut")), "ixc": _integer("ixc", header, dataset)}
    # Constraint equations are projected out of the forces before those are printed.
    is_constrained = _integer("nconeq", header, dataset)
    frame = step_frame(
        source,
        [site[3] for site in sites],
        (cell_A, fractions @ cell_A),
        program_keys("ABINIT", settings),
        free_eV,
        _smearing(dataset, after, free_eV),
        None if is_constrained else _tensor(results, "cartesian_forces", HARTREE_EV / BOHR_A),
        _tensor(results, "cartesian_stress_tensor", HARTREE_EV / BOHR_A**3),
    )
    if "was not enough SCF cycles" in scf:
        frame.flaw = "its SCF loop is unconverged: it took all nstep iterations"
    if total := re.search(r"Total magnetization \(exact up - dn\): *(\S+)\n", after):
        frame.pairs.append(("magmom", total[1]))
        add_moments(
            frame, table(lines_after(after, after.index("Atom    Radius"), len(sites)), slice(-1, None))
        )
    return frame


def _precise(fractions: Floats, cell_A: Floats, after: str) -> Floats:
    """The summary rounds the positions to five digits, and a later table has them whole."""
    for title in ("Reduced coordinates (xred)", "cartesian coordinates (angstrom) at end"):
        if (start := after.find(title)) >= 0 and after.count("\n", start) > len(fractions):
            found = table(lines_after(after, start, len(fractions)), slice(-3, None))
            found = found if "xred" in title else found @ np.linalg.inv(cell_A)
            if np.allclose(found, fractions, rtol=1e-4, atol=1e-6):
                return found
    return fractions


def _smearing(dataset: str, after: str, free_eV: float) -> Smearing | None:
    occopt = int(float(value_after(dataset, "occopt")))
    if occopt < _FERMI_DIRAC:
        return None
    if occopt not in (_FERMI_DIRAC, _GAUSSIAN):
        # The other smearings are built so that the free energy has no term of second order.
        return Smearing(sigma0_eV=free_eV)
    # Only a dataset's last step has its terms printed.
    term = value_after(after, "'-kT*entropy'")
    minus_ts_eV = float(term) * HARTREE_EV if term else None
    sigma0_eV = None if minus_ts_eV is None else free_eV - minus_ts_eV / 2
    if occopt == _GAUSSIAN:
        return Smearing(sigma0_eV=sigma0_eV)
    temperature_K = float(value_after(dataset, "tsmear")) * HARTREE_EV / BOLTZMANN_EV_PER_K
    return Smearing(temperature_K, minus_ts_eV, sigma0_eV)
