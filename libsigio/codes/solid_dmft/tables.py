"""The `|`-separated tables of observables. They have every iteration, but not the lattice occupancy."""

import re
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError
from ...formats.tables import parse_table
from ..text import finished_lines
from .paths import TABLE_HEADER


class Iteration(NamedTuple):
    """What solid_dmft's observables say of one iteration."""

    mu_eV: float | None = None
    energy_eV: float | None = None
    dft_energy_eV: float | None = None
    n_imp: tuple[float, ...] = ()


def read_tables(files: list[Path]) -> dict[int, Iteration]:
    """Join the tables of a run's impurities and spins over the iterations that all of them have."""
    impurities: dict[int, list[dict[int, list[float]]]] = {}
    for file in files:
        number = re.search(r"_imp(\d+)", file.name)
        impurities.setdefault(int(number[1]) if number else 0, []).append(_rows(file))
    tables = [table for spins in impurities.values() for table in spins]
    iterations = {}
    # Row 0 is the DFT start.
    for n in sorted(set.intersection(*map(set, tables)) - {0}):
        if not tables[0][n]:
            iterations[n] = Iteration()
            continue
        mu_eV, _, energy_eV, dft_eV = tables[0][n]
        n_imp = tuple(sum(table[n][1] for table in impurities[key]) for key in sorted(impurities))
        iterations[n] = Iteration(mu_eV, energy_eV or None, dft_eV or None, n_imp)
    return iterations


def _rows(file: Path) -> dict[int, list[float]]:
    """Return mu, the occupancy, E_tot and E_DFT by iteration, with zero for an energy not computed."""
    kept = []
    observables = True
    for number, line in enumerate(finished_lines(file), 1):
        cells = line.split("|")
        if header := TABLE_HEADER.match(line):
            observables = header[1] == "mu"
        if header or not line.partition("#")[0].strip():
            kept.append("")
        elif not observables:
            kept.append(cells[0])  # a convergence table holds only changes between iterations
        elif len(cells) in (5, 7) and all(cell.strip() for cell in cells):
            energies = [cell.split()[0] for cell in cells[5:]] or ["0", "0"]
            kept.append(" ".join([cells[0], cells[1], cells[4], *energies]))
        else:
            raise InputError(f"{file}:{number}", "this is not a row of observables", "Remove the line")
    if not any(kept):
        return {}
    return {int(row[0]): row[1:5].tolist() for row in parse_table("\n".join(kept), file)}
