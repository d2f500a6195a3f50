"""The solves of a run and its final energy, from its archive or else from its text tables."""

from pathlib import Path

import numpy as np

from ...dmft.runs import History, Labels, Solve
from ...errors import InputError
from ...formats.tables import all_finite
from .hdf import Group, load, open_archive
from .layout import read_shells
from .paths import TABLE_NAME, find_archive, find_config, has_results, is_table, job_folder, tables_in
from .settings import read_config
from .tables import Iteration, read_tables


def read_history(path: Path) -> History:
    """Return the iterations of a run as solves; there may be none yet."""
    return _read(path)[0]


def read_labels(path: Path) -> Labels:
    """Return the last iteration's total energy in eV per cell. One without the DFT part is refused."""
    history, iterations = _read(path)
    if not history.solves:
        raise InputError(path, "it holds no results", "Name the output of a job that has run")
    last = iterations.get(history.solves[-1].number, Iteration())
    if last.energy_eV is None:
        raise InputError(path, "its last iteration has no energy", "Continue it with calc_energies = true")
    if last.dft_energy_eV is None:
        cause = (
            f"E_tot = {last.energy_eV:.6f} eV is only the DMFT correction: a one-shot job has no DFT energy"
        )
        raise InputError(path, cause, "Add the DFT total energy yourself, or run with csc = true")
    return Labels(None, last.energy_eV, "internal", forces_note="solid_dmft does not compute forces")


def _read(path: Path) -> tuple[History, dict[int, Iteration]]:
    begun = []
    if file := find_archive(path):
        with open_archive(file) as archive:
            # A job records its settings first. Without them the file is just the converter's.
            begun = [file] * ("DMFT_input" in archive)
            if has_results(archive):
                iterations = _observables(archive)
                return _saved_history(archive, file, iterations), iterations
    tables = _find_tables(path)
    iterations = read_tables(tables) if tables else {}
    solves = [Solve(n, row.n_imp, (), row.energy_eV, row.mu_eV) for n, row in iterations.items()]
    n_impurities = len(solves[0].n_imp) if solves else 0
    return History(solves, tables or begun, n_sites=n_impurities or 1), iterations


def _find_tables(path: Path) -> list[Path]:
    if is_table(path):
        # A table under its own name stands for all of its run's; a renamed copy stands alone.
        return tables_in(path.parent) if TABLE_NAME.fullmatch(path.name) else [path]
    if config := find_config(path):
        return tables_in(job_folder(config, read_config(config))) or tables_in(config.parent)
    return tables_in(path) if path.is_dir() else []


def _observables(archive: Group) -> dict[int, Iteration]:
    def series(key: str) -> dict[int, float]:
        values = load(archive.get(f"DMFT_results/observables/{key}")) or []
        return {n: float(np.real(x)) for n, x in enumerate(values) if not isinstance(x, str)}

    mu_eV, total_eV, dft_eV, correlation_eV = map(series, ("mu", "E_tot", "E_dft", "E_corr_en"))
    # Without calc_energies E_tot is still logged, but with its interaction part set to exactly zero.
    return {
        int(number): Iteration(
            mu_eV.get(n),
            (total_eV.get(n) or None) if correlation_eV.get(n) != 0 else None,
            dft_eV.get(n) or None,
        )
        for n, number in (series("iteration") or {n: n for n in mu_eV}).items()
    }


def _saved_history(archive: Group, file: Path, iterations: dict[int, Iteration]) -> History:
    """The lattice occupancy is kept only with a saved iteration: every `h5_save_freq`-th, and the last."""
    results = archive["DMFT_results"]
    saved = {int(name[3:]): results[name] for name in results if name.startswith("it_")}
    count = load(results.get("iteration_count")) or max([0, *iterations, *saved])
    if count and "last_iter" in results:
        saved[count] = results["last_iter"]
    solves = []
    failure = None
    for number, group in sorted(saved.items()):
        row = iterations.get(number, Iteration())
        n_imp, n_lat = (_traces(group, key) for key in ("dens_mat_post", "dens_mat_pre"))
        if not all_finite([*n_imp, *n_lat, row.energy_eV or 0, row.mu_eV or 0]):
            failure = f"iteration {number} has values that are not finite"
            break
        solves.append(
            Solve(number, n_imp, n_lat if len(n_lat) == len(n_imp) else (), row.energy_eV, row.mu_eV)
        )
    solvers = _solver_types(archive)
    return History(
        solves,
        [file],
        n_sites=len({shell.atom for shell in read_shells(archive)}) or 1,
        # Only the first job records its budget, so the end of a later one cannot be told.
        ended=count == load(archive.get("DMFT_input/general_params/n_iter_dmft")),
        failure=failure,
        monte_carlo=all(kind in ("cthyb", "ctseg", "ctint") for kind in solvers),
        hubbard_one="hubbardI" in solvers,
        mixing=_mixing(archive),
    )


def _solver_types(archive: Group) -> list[object]:
    # Since 3.3 each impurity may have a solver of its own.
    if isinstance(solvers := load(archive.get("DMFT_input/solver_params")), list):
        return [solver.get("type") for solver in solvers]
    return [load(archive.get("DMFT_input/general_params/solver_type"))]


def _mixing(archive: Group) -> float | None:
    """Either the self-energy or the Weiss field is mixed, and the other's fraction is 1."""
    fractions = [load(archive.get(f"DMFT_input/general_params/{name}")) for name in ("sigma_mix", "g0_mix")]
    return min((value for value in fractions if isinstance(value, float) and value > 0), default=None)


def _traces(group: Group, key: str) -> tuple[float, ...]:
    impurities = load(group.get(key)) or []
    return tuple(float(sum(np.trace(matrix).real for matrix in blocks.values())) for blocks in impurities)
