"""The block structure that a job would choose for itself.

A job with `load_sigma` skips its own analysis and adopts the blocks and degeneracies of the donor, so a
start must bring the ones that a cold job would have found.
"""

from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...units import Complexes, Floats
from .hdf import Group, load
from .layout import Layout, SolverBlock, read_shells, stored_blocks
from .settings import Settings, of_impurity


def plan_layout(archive: Group, settings: Settings, config: Path) -> tuple[Layout, list[Any]]:
    """Return the layout, and for each impurity the groups of block names that are kept equal."""
    shells = read_shells(archive)
    if not shells:
        raise InputError(archive.filename, "it lacks the converter's dft_input", "Run the converter again")
    if blocks := stored_blocks(archive):
        return Layout(shells, blocks), load(archive["DMFT_input/deg_shells"])
    dft = archive["dft_input"]
    spins = ["ud"] if load(dft["SO"]) else ["up", "down"]
    if any(settings.pick_solver_struct + settings.map_solver_struct):
        raise _undecided(config, "pick_solver_struct or map_solver_struct is set")
    groups: list[Any] = []
    local = None
    for impurity in sorted({shell.impurity for shell in shells}):
        shell = [shell.impurity for shell in shells].index(impurity)
        size = shells[shell].size
        whole = size == 1 or of_impurity(settings.enforce_off_diag, impurity)
        if whole or settings.solver_type == "hartree":
            parts = [tuple(range(size))]
            classes = [[0]]
        else:
            local = local or _local_matrices(dft, settings, config)
            parts, classes = _split(*local[shell], settings)
        blocks += [SolverBlock(impurity, f"{s}_{n}", s, part) for s in spins for n, part in enumerate(parts)]
        # Under load_sigma a magnetic job drops every degeneracy, whatever the donor says.
        equal = [[f"{s}_{n}" for s in spins for n in members] for members in classes]
        groups.append([] if settings.spin_polarised or spins == ["ud"] else equal)
    return Layout(shells, blocks), groups


def _undecided(config: Path, reason: str) -> InputError:
    return InputError(
        config,
        f"only solid_dmft can work out this job's block structure, because {reason}",
        "Run it once with n_iter_dmft = 0 and csc = false, which stores the structure, then try again",
    )


def _split(
    levels_eV: Complexes, density: Complexes, settings: Settings
) -> tuple[list[tuple[int, ...]], list[list[int]]]:
    """Return the sets of coupled orbitals, and the classes of those sets with equal density matrices."""
    size = len(density)
    threshold = settings.block_threshold
    coupled = (abs(levels_eV) > threshold) | (abs(density) > threshold) | np.eye(size, dtype=bool)
    reach = np.linalg.matrix_power(coupled, size)
    parts = sorted({tuple(np.flatnonzero(row).tolist()) for row in reach})
    matrices = [density[np.ix_(part, part)] for part in parts]
    classes: list[list[int]] = []
    for n, matrix in enumerate(matrices):
        for members in [] if settings.block_suppress_orbital_symm else classes:
            if any(
                len(parts[m]) == len(matrix) and abs(matrices[m] - matrix).max() < threshold for m in members
            ):
                members.append(n)
                break
        else:
            classes.append([n])
    return parts, classes


def _local_matrices(dft: Group, settings: Settings, config: Path) -> list[tuple[Complexes, Complexes]]:
    """Return each shell's DFT Hamiltonian, and its density matrix per spin, in the local basis."""
    obstacles = {
        "set_rot is set": settings.set_rot,
        "the k-points are reduced by symmetry": load(dft["symm_op"]),
        "the DFT input depends on spin": load(dft["SP"]) or load(dft["SO"]),
        "the job is on the real axis": settings.beta is None,
    }
    if reason := next((reason for reason, applies in obstacles.items() if applies), None):
        raise _undecided(config, f"enforce_off_diag is off and {reason}")
    hopping_eV, projectors, n_bands = (load(dft[key])[:, 0] for key in ("hopping", "proj_mat", "n_orbitals"))
    # Bands beyond a k-point's window are padding: put them where they stay empty.
    inside = np.arange(hopping_eV.shape[1]) < n_bands[:, None]
    hopping_eV = hopping_eV * inside[:, :, None] * inside[:, None, :]
    bands_eV, states = np.linalg.eigh(hopping_eV + 1e4 * np.eye(inside.shape[1]) * ~inside[:, None, :])
    weights = load(dft["bz_weights"])[:, None]
    electrons = load(dft["density_required"]) - load(dft["charge_below"])
    filling = _filling(bands_eV, weights, electrons, settings.beta or 0.0)
    local = []
    for index, shell in enumerate(load(dft["corr_shells"])):
        overlap = (projectors[:, index, : shell["dim"]] * inside[:, None, :]) @ states
        if load(dft["use_rotations"]):
            overlap = load(dft[f"rot_mat/{index}"]).conj().T @ overlap
        levels_eV, density = np.einsum(
            "kin,xkn,kjn->xij", overlap, weights * [bands_eV, filling], overlap.conj()
        )
        local.append((levels_eV, density))
    return local


def _filling(bands_eV: Floats, weights: Floats, electrons: float, beta_per_eV: float) -> Floats:
    """Return Fermi factors, shape (n_k, n_bands), at the level where both spins hold `electrons`."""
    low_eV = bands_eV.min() - 10
    high_eV = bands_eV.max() + 10
    for _ in range(50):
        mu_eV = (low_eV + high_eV) / 2
        filling: Floats = (1 - np.tanh(beta_per_eV * (bands_eV - mu_eV) / 2)) / 2
        low_eV, high_eV = (mu_eV, high_eV) if 2 * (weights * filling).sum() < electrons else (low_eV, mu_eV)
    return filling
