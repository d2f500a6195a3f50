"""`info.iterate`, which has one row per charge step, as a history of impurity solves."""

import re
from dataclasses import dataclass
from pathlib import Path

from ...dmft.runs import History, Solve
from ...errors import InputError
from ...formats.tables import all_finite
from ...storage.files import find_compressed
from ...units import RYDBERG_EV
from ..text import finished_lines
from .folder import LOG, case_file, kind_of, plain_name, run_of, wrong_kind
from .layout import find_layout
from .params import Params, find_params

_HEADER = re.compile(r"#\.\s*#\s+mu\b")
# The cycle and the charge step run together from step 1000.
_ROW = re.compile(r"\s*\d+\s+(\d{1,9})\.\s*\d+\s(.*)")


@dataclass(frozen=True)
class Row:
    """The last charge step of an outer cycle."""

    line: int
    mu_eV: float
    energies_eV: tuple[float, ...]  # the total energy, and the two estimates of F + T S_imp
    n_lat: tuple[float, ...]
    n_imp: tuple[float, ...]

    @property
    def solved(self) -> bool:
        """eDMFT logs an occupancy of zero where it called no solver."""
        return any(self.n_imp)

    @property
    def finite(self) -> bool:
        """Whether the row has no NaN and no infinity."""
        return all_finite([self.mu_eV, *self.energies_eV, *self.n_lat, *self.n_imp])


# One job's rows, by cycle. A restart appends to the log and counts from 0 again.
Cycles = dict[int, Row]


def read_jobs(log: Path) -> list[Cycles]:
    """Return the rows of `info.iterate`, job by job, with energies in eV."""
    jobs: list[Cycles] = []
    n_values = None
    for number, line in enumerate(finished_lines(log), 1):
        if _HEADER.search(line):  # anywhere in the line: a killed job may have left half a row before it
            jobs.append({})
        elif content := line.partition("#")[0].strip():
            cycle, values = _parse_row(content, f"{log}:{number}", n_values)
            n_values = len(values)
            if not jobs or cycle < max(jobs[-1], default=0):
                jobs.append({})
            energies_eV = tuple(energy * RYDBERG_EV for energy in values[2:5])
            jobs[-1][cycle] = Row(number, values[0], energies_eV, values[5::4], values[6::4])
    return jobs


def _parse_row(line: str, where: str, n_values: int | None) -> tuple[int, tuple[float, ...]]:
    if match := _ROW.match(line):
        try:
            values = tuple(float(word) for word in match[2].lower().replace("d", "e").split())
        except ValueError:
            values = ()
        if len(values) >= 9 and len(values) % 4 == 1 and n_values in (None, len(values)):
            return int(match[1]), values
    elif re.fullmatch(r"\d+\.\s*\d+(\s+\S+){5}", line):
        cause = "this is the 7-field log of an early eDMFT, which lacks the lattice occupancy"
        raise InputError(where, cause, "Convergence cannot be judged from it; continue with a newer eDMFT")
    cause = "this is not a whole row of info.iterate, with 8 fields and 4 more for each impurity"
    raise InputError(where, cause, "Remove the line")


def history_of(jobs: list[Cycles], params: Params | None, logs: list[Path], n_sites: int | None) -> History:
    """Return the solves in those rows. `params` says how many each cycle holds."""
    solves = []
    number = 0
    failure = None
    for cycles in jobs:
        good_guess = 0 in cycles and not cycles[0].solved
        for cycle, row in cycles.items():
            failure = None if row.finite else f"line {row.line} of the log is not finite: the run diverged"
            if row.solved:
                number += params.solves_in_cycle(cycle, good_guess) if params else 1
                if row.finite:
                    solves.append(Solve(number, row.n_imp, row.n_lat, row.energies_eV[0], row.mu_eV))
    n_sites = n_sites or (len(solves[0].n_imp) if solves else 1)
    monte_carlo = params is None or str(params.values.get("solver", "CTQMC")).upper() == "CTQMC"
    mixing = params.values.get("mix_sigma", 1) if params else None
    return History(
        solves,
        logs,
        n_sites,
        failure=failure,
        launches=len(jobs),
        monte_carlo=monte_carlo,
        mixing=mixing if isinstance(mixing, int | float) and mixing > 0 else None,
        budget_spent=bool(jobs) and _has_all_cycles(jobs[-1], params),
    )


def _has_all_cycles(cycles: Cycles, params: Params | None) -> bool:
    return params is not None and max(cycles, default=-1) + 1 >= params.count("finish")


def find_log(path: Path) -> Path:
    """Return the log that `path` is or stands for. A folder's may not exist yet."""
    if folder := (path if path.is_dir() else run_of(path)):
        return find_compressed(folder / "info.iterate") or folder / "info.iterate"
    if kind_of(path) != LOG:
        raise wrong_kind(path, "record of impurity solves")
    return path


def read_history(path: Path) -> History:
    """Return the solves of a run folder or a log; there may be none yet."""
    log = find_log(path)
    jobs = read_jobs(log) if log.exists() else []
    if plain_name(log) != "info.iterate":
        # A renamed log need not belong to the files around it.
        return history_of(jobs, None, [log], None)
    folder = log.parent
    # A solve takes hours, in which only the solver's own logs grow.
    growing = [
        log,
        case_file(folder, "dayfile"),
        folder / "dmft_info.out",
        *folder.glob("imp.*/nohup_imp.out"),
    ]
    logs = [path for path in growing if path and path.exists()]
    layout = find_layout(folder)
    return history_of(jobs, find_params(folder), logs, len(layout.atoms) if layout else None)
