"""The archive that `load_sigma` reads: a start, dressed as the last iteration of another run."""

from pathlib import Path
from typing import Any

import numpy as np

from ...dmft.runs import Start
from ...errors import InputError
from ...units import Complexes, Floats
from .hdf import Typed, dump
from .layout import Layout, SolverBlock
from .settings import Settings, of_impurity


def donor_archive(
    start: Start,
    layout: Layout,
    degenerate: list[Any],
    rotations: list[Any],
    settings: Settings,
    config: Path,
) -> bytes:
    """The job recomputes the double counting and shifts Σ by the change, so Σ − DC arrives as given."""
    n_positive = start.sigma_eV.shape[1]
    sigma_eV = {b: np.zeros((n_positive, len(b.orbitals), len(b.orbitals)), complex) for b in layout.blocks}
    for (block, i, j), row in zip(layout.elements(), start.sigma_eV, strict=True):
        sigma_eV[block][:, i, j] = row
    impurities = range(layout.n_impurities)
    potentials_eV = [_potential_eV(start, layout, impurity) for impurity in impurities]
    members: dict[str, Any] = {
        "DC_pot": [
            {s: np.diag(v) for s, v in potentials_eV[shell.impurity].items()} for shell in layout.shells
        ],
        "DC_energ": [0.0] * len(layout.shells),
        "dens_mat_post": [_density(start, layout, n, potentials_eV[n], settings, config) for n in impurities],
    }
    for n in impurities:
        blocks = {block.name: sigma_eV[block] for block in layout.blocks_of(n)}
        members[f"Sigma_freq_{n}"] = _block_gf(blocks, settings.beta)
        # Read and then discarded: the first iteration computes its own.
        members[f"G0_freq_{n}"] = _block_gf({name: 0 * data for name, data in blocks.items()}, settings.beta)
    if start.mu_eV is not None:
        members["chemical_potential_post"] = float(start.mu_eV)
    structure = _block_structure(layout, degenerate)
    inputs = {"block_structure": structure, "deg_shells": degenerate, "rot_mat": rotations}
    return dump(
        {
            "dft_input": Typed("", {"n_inequiv_shells": layout.n_impurities}),
            "DMFT_input": Typed("", inputs),
            "DMFT_results": Typed("", {"last_iter": Typed("", members)}),
        }
    )


def _block_gf(blocks: dict[str, Complexes], beta_per_eV: float | None) -> Typed:
    members: dict[str, Any] = {"block_names": list(blocks)}
    for name, positive in blocks.items():
        data = np.concatenate([positive[::-1].conj().transpose(0, 2, 1), positive])
        domain = {"beta": beta_per_eV, "statistic": "F"}
        # TRIQS 3.1 looks for the temperature in `domain`.
        mesh = {**domain, "domain": Typed("", domain), "size": len(data), "positive_freq_only": np.int32(0)}
        members[name] = Typed("Gf", {"data": data, "mesh": Typed("MeshImFreq", mesh)})
    return Typed("BlockGf", members)


def _block_structure(layout: Layout, degenerate: list[Any]) -> Typed:
    def mappings(blocks: list[SolverBlock], size: int) -> tuple[dict[str, str], dict[str, str]]:
        forward = {repr((b.name, n)): repr((b.spin, i)) for b in blocks for n, i in enumerate(b.orbitals)}
        unused = {repr((b.spin, i)): repr((None, None)) for b in blocks for i in range(size)}
        return forward, unused | {shell: solver for solver, shell in forward.items()}

    impurities = [layout.blocks_of(n) for n in range(layout.n_impurities)]
    maps = [
        mappings(blocks, layout.shells[layout.first_shell(n)].size) for n, blocks in enumerate(impurities)
    ]
    members = {
        "corr_to_inequiv": [shell.impurity for shell in layout.shells],
        "deg_shells": degenerate,
        "gf_struct_solver": [{b.name: len(b.orbitals) for b in blocks} for blocks in impurities],
        "gf_struct_sumk": [[(spin, shell.size) for spin in _spins(layout)] for shell in layout.shells],
        "solver_to_sumk": [forward for forward, _ in maps],
        "solver_to_sumk_block": [{b.name: b.spin for b in blocks} for blocks in impurities],
        "sumk_to_solver": [backward for _, backward in maps],
        "transformation": "None",
    }
    return Typed("BlockStructure", members)


def _spins(layout: Layout) -> list[str]:
    return ["ud"] if layout.blocks[0].spin == "ud" else ["up", "down"]


def _potential_eV(start: Start, layout: Layout, impurity: int) -> dict[str, Floats]:
    """Return the double counting per spin on every orbital of the shell, the unsolved ones included."""
    size = layout.shells[layout.first_shell(impurity)].size
    potential_eV = {spin: np.full(size, np.nan) for spin in _spins(layout)}
    for (block, i, _), value_eV in zip(layout.diagonal(), start.double_counting_eV, strict=False):
        if block.impurity == impurity:
            potential_eV[block.spin][block.orbitals[i]] = value_eV
    return {spin: np.nan_to_num(values, nan=np.nanmean(values)) for spin, values in potential_eV.items()}


def _density(
    start: Start, layout: Layout, impurity: int, dc_eV: dict[str, Floats], settings: Settings, config: Path
) -> dict[str, Floats]:
    """Return density matrices with the right traces. With `dc_dmft` they set the first double counting."""
    blocks = layout.blocks_of(impurity)
    known = start.occupancies or []
    total = known[impurity] if len(known) == layout.n_impurities else None
    moment = 0.0
    if formula := _linear_formula(layout, impurity, settings):
        a, b, c = formula
        up_eV, down_eV = (float(dc_eV[s].mean()) for s in (_spins(layout)[0], _spins(layout)[-1]))
        total = (up_eV + down_eV - 2 * c) / (2 * a - b) if total is None else total
        moment = (down_eV - up_eV) / b if b else 0.0
    if total is None:
        if settings.dc and settings.dc_dmft and settings.dc_fixed_value is None:
            cause = "its double counting follows the impurity's occupancy, which the start does not give"
            raise InputError(config, cause, "Use a record with occupancies, or set dc_dmft = false")
        total = 0.0
    electrons = {"up": (total + moment) / 2, "down": (total - moment) / 2, "ud": total}
    sizes = {spin: sum(len(b.orbitals) for b in blocks if b.spin == spin) for spin in electrons}
    return {b.name: np.eye(len(b.orbitals)) * electrons[b.spin] / sizes[b.spin] for b in blocks}


def _linear_formula(layout: Layout, impurity: int, settings: Settings) -> tuple[float, float, float] | None:
    """Return (a, b, c) in eV if the job's double counting is V_spin = a N − b N_spin + c."""
    u, j = (
        given if (given := of_impurity(own, impurity)) is not None else of_impurity(general, impurity)
        for own, general in ((settings.dc_U, settings.U), (settings.dc_J, settings.J))
    )
    if u is None or j is None or not settings.dc:
        return None
    size = layout.shells[layout.first_shell(impurity)].size * len(_spins(layout)) // 2
    held = (u + (size - 1) * (2 * u - 5 * j)) / (2 * size - 1)
    formulas: dict[Any, tuple[float, float, float]] = {
        0: (u, j, (j - u) / 2),
        1: (held, 0.0, -held / 2),
        2: (u, (u + (size - 1) * j) / size, 0.0),
        3: (u - j, 2 * j, (3 * j - u) / 2),
    }
    factor = 1.0 if settings.dc_factor is None else settings.dc_factor
    a, b, c = (factor * x for x in formulas.get(of_impurity(settings.dc_type, impurity), (0, 0, 0)))
    return (a, b, c) if 2 * a != b else None
