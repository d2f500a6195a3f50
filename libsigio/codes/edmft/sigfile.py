"""`sig.inp` and the files that look like it, told apart by what they hold."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...dmft.runs import GridSigma, NoStaticPartError
from ...errors import InputError
from ...formats.sigma import Setup
from ...formats.tables import listed_floats, parse_table
from ...units import Complexes, Floats
from ..text import read_sigma_text
from .layout import Layout

PROJECTED_OUT_EV = -1000.0  # a double counting at or below this removes the orbital
_ZERO_EV = 1e-8
_CUT_OFF = "Copy it again, or take the newest whole sig.inp.N.M"


@dataclass(frozen=True)
class SigFile:
    omega_eV: Floats
    sigma_eV: Complexes  # (n_components, n_frequencies), static part included
    double_counting_eV: Floats | None  # (n_components,)
    header_eV: Floats | None  # (2, n_entries): s_oo and Edc as written, static shifts included

    @property
    def beta_per_eV(self) -> float:
        """The inverse temperature that the Matsubara frequencies imply."""
        # The last frequency has the most digits, and rounding gives back what the user typed.
        return float(f"{(2 * len(self.omega_eV) - 1) * math.pi / self.omega_eV[-1]:.10g}")


def bare_setup(beta_per_eV: float | None) -> Setup:
    """Return the setup of a file of which only the temperature is known."""
    return Setup(code="edmft", beta_per_eV=beta_per_eV, orbital_frame="wien2k")


def standard_length(beta_per_eV: float) -> int:
    """Return the number of frequencies in eDMFT's own grid, which ends just below 300 eV."""
    return math.ceil((300 * beta_per_eV - 1) / (2 * math.pi)) - 1


def read_sig_file(path: Path, layout: Layout | None = None) -> SigFile:
    """Return the Matsubara self-energy in a file, in eV. `layout` ties its columns to its header."""
    text = read_sigma_text(path)
    table = parse_table(text, path)
    if table.shape[1] < 3 or table.shape[1] % 2 == 0:
        cause = f"it has {table.shape[1]} columns, not a frequency and pairs of real and imaginary parts"
        raise InputError(path, cause, _CUT_OFF)
    omega_eV = table[:, 0]
    columns_eV = (table[:, 1::2] + 1j * table[:, 2::2]).T
    comments = re.match(r"(\s*#.*\n)*", text)
    head = comments[0] if comments else ""
    if omega_eV[0] <= 0:
        cause = f"this self-energy is on the real axis ({omega_eV[0]:.4g} to {omega_eV[-1]:.4g} eV)"
        raise InputError(path, cause, "Use the Matsubara one that it was continued from")
    if omega_eV[-1] == 5000 and not head:
        cause = "this is a scratch copy of one block, Σ - Edc on a thinned grid; it has no static part s_oo"
        raise InputError(path, cause, "Use the run's sig.inp")
    check_grid(path, omega_eV)
    if not text[-1].isspace() and not math.isclose(table[-1, -1], table[-2, -1], rel_tol=0.5, abs_tol=1e-6):
        raise InputError(path, "it is cut off within its last number", _CUT_OFF)
    if (static_eV := _header_list(path, head, "s_oo")) is None:
        _check_solver_output(path, head, found := SigFile(omega_eV, columns_eV, None, None))
        return found
    # Some scripts name the double counting Vdc.
    if (counted_eV := _header_list(path, head, "Edc|Vdc")) is None or len(counted_eV) != len(static_eV):
        raise InputError(
            path, "its header lacks an Edc (or Vdc) list as long as s_oo", "Restore the second line"
        )
    header_eV = np.array([static_eV, counted_eV])
    static_eV, counted_eV = header_eV[:, _entries_with_columns(path, layout, len(static_eV), len(columns_eV))]
    # s_oo is the real part at the last frequency, so the last row tells what was taken off the columns.
    missing_eV = static_eV - columns_eV[:, -1].real
    miss_eV, removed_eV = min(
        (
            (abs(missing_eV - removed)[counted_eV > PROJECTED_OUT_EV].max(initial=0), removed)
            for removed in (static_eV, counted_eV)  # sig.inp, sig.out
        ),
        key=lambda pair: pair[0],
    )
    found = SigFile(omega_eV, columns_eV + removed_eV[:, None], counted_eV, header_eV)
    # Mixing, or another program's start, leaves a little at the end of a grid of full length.
    # A file that says Vdc is another program's, whose grid may end anywhere.
    short = len(omega_eV) < standard_length(found.beta_per_eV) and _header_list(path, head, "Vdc") is None
    if miss_eV > (_ZERO_EV if short else 0.05):
        cause = (
            f"it is cut off or its header is wrong: the real part in its last row ({omega_eV[-1]:.4g} eV) "
            f"is {miss_eV:.2g} eV from s_oo, where eDMFT makes them equal"
        )
        raise InputError(path, cause, _CUT_OFF)
    return found


def check_grid(path: Path, omega_eV: Floats) -> None:
    """Raise InputError unless `omega_eV` holds every Matsubara frequency from the first."""
    if len(omega_eV) < 3:
        raise InputError(path, "it is cut off after its first rows", _CUT_OFF)
    steps_eV = np.diff(omega_eV, prepend=-omega_eV[0])
    if (uneven := np.flatnonzero(abs(steps_eV - 2 * omega_eV[0]) > 0.04 * omega_eV[0])).size:
        cause = (
            f"row {uneven[0] + 1} ({omega_eV[uneven[0]]:.6g} eV) is not the next Matsubara frequency: "
            "rows are missing or repeated, or the grid is on the real axis"
        )
        raise InputError(path, cause, "Use a file that has every Matsubara frequency, such as sig.inp")


def _check_solver_output(path: Path, head: str, found: SigFile) -> None:
    """Let through only the solver's `Sig.out`, whose columns hold the static part themselves."""
    omega_eV = found.omega_eV[-1]
    last_eV = found.sigma_eV[:, -1]
    # Gf.out has the same header, and falls off as 1/iω.
    if abs(1j * omega_eV * last_eV[0] - 1) < 0.3:
        raise InputError(path, "this is a Green's function, not a self-energy", "Use Sig.out or sig.inp")
    if "nf=" not in head or abs(last_eV.real).max() < _ZERO_EV:
        cause = "this self-energy has no static part: there is no s_oo in its header"
        remedy = "Use the run's sig.inp. To train on the dynamic part alone, pass --partial to sig-encode"
        grid = GridSigma(bare_setup(found.beta_per_eV), found.omega_eV, found.sigma_eV)
        raise NoStaticPartError(path, cause, remedy, grid)


def _header_list(path: Path, head: str, names: str) -> Floats | None:
    if not (match := re.search(rf"#\s*({names})\s*=\s*(?:\[(.*?)\])?", head)):
        return None
    try:
        return listed_floats(match[2] or "?")
    except ValueError:
        line = head.count("\n", 0, match.start()) + 1
        cause = f"{match[1]} is not a list of finite numbers"
        raise InputError(
            f"{path}:{line}", cause, "Correct the line, or repeat the run if it diverged"
        ) from None


def _entries_with_columns(path: Path, layout: Layout | None, n_entries: int, n_columns: int) -> list[int]:
    if layout is None:
        if n_entries != n_columns:
            cause = f"its header has {n_entries} components and its rows have {n_columns}"
            raise InputError(path, cause, "If the others are static shifts, keep it beside its case.indmfl")
        return list(range(n_columns))
    entries = layout.entries
    if len(entries) != n_columns or entries[-1] > n_entries:
        cause = (
            f"it has {n_columns} components and {n_entries} header entries, "
            f"where {layout.path.name} needs {len(entries)} and {entries[-1]}"
        )
        raise InputError(path, cause, "Use the files of one run")
    return [entry - 1 for entry in entries]


def format_sig_inp(omega_eV: Floats, dynamic_eV: Complexes, header_eV: Floats) -> bytes:
    """Return the text of `sig.inp`.

    dynamic_eV: (n_components, n_frequencies). header_eV: (2, n_entries), s_oo and Edc.
    """
    table = np.empty((len(omega_eV), 1 + 2 * len(dynamic_eV)))
    table[:, 0] = omega_eV
    table[:, 1::2] = dynamic_eV.real.T
    table[:, 2::2] = dynamic_eV.imag.T
    static_eV, counted_eV = header_eV.tolist()
    row_format = " ".join(["%.16e"] * table.shape[1]) + "\n"
    rows = "".join(row_format % tuple(row) for row in table.tolist())
    return f"# s_oo= {static_eV}\n# Edc= {counted_eV}\n{rows}".encode()
