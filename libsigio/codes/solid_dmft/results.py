"""The final self-energy of a run, and the problem that it solves."""

from itertools import count, takewhile
from pathlib import Path

import numpy as np

from ...dmft.runs import GridSigma
from ...errors import InputError
from ...formats.sigma import BETA_RANGE, Setup
from ...formats.tables import all_finite
from ...legendre import matsubara_eV
from ...storage.datasets import backed
from ...units import Floats
from .analysis import plan_layout
from .hdf import Group, format_of, load, open_archive
from .layout import Layout, Shell, SolverBlock, describe, read_shells, stored_blocks
from .paths import find_archive, find_config, has_results
from .settings import read_config, stored_settings


def read_setup(path: Path) -> Setup:
    """Return the problem that a finished run solved, or that a prepared one will."""
    file = find_archive(path)
    config = find_config(path)
    if file is None:
        raise InputError(path, "there is no archive that describes the shells", "Run the converter first")
    with open_archive(file) as archive:
        if config and not has_results(archive):
            settings = read_config(config)
            return describe(plan_layout(archive, settings, config)[0], settings, settings.beta)
        settings = stored_settings(archive)
        return describe(_layout(archive, _final(archive, file), file), settings, settings.beta)


def read_sigma(path: Path) -> GridSigma:
    """Return the last iteration's Matsubara self-energy in eV."""
    if (file := find_archive(path)) is None:
        cause = "there are no results with a self-energy: only the HDF5 archive holds one"
        raise InputError(path, cause, "Name the .h5 file in the job's output folder")
    with open_archive(file) as archive:
        last = _final(archive, file)
        first = last["Sigma_freq_0"]
        mesh = first[load(first["block_names"])[0]]["mesh"]
        if format_of(mesh) != "MeshImFreq":
            where = "the real axis" if format_of(mesh) == "MeshReFreq" else f"a {format_of(mesh)}"
            raise InputError(file, f"its self-energy is on {where}", "Use an archive of a Matsubara run")
        beta_per_eV = float(load(mesh.get("domain", mesh)["beta"]))
        start = 0 if load(mesh.get("positive_freq_only")) else load(mesh["size"]) // 2
        layout = _layout(archive, last, file)
        data = {b: load(last[f"Sigma_freq_{b.impurity}/{b.name}/data"])[start:] for b in layout.blocks}
        if any(values.shape[1:] != (len(b.orbitals),) * 2 for b, values in data.items()):
            raise ValueError("the self-energy does not have the stored block structure")
        sigma_eV = np.array([data[block][:, i, j] for block, i, j in layout.elements()], complex)
        mu_eV = load(last.get("chemical_potential_post"))
        double_counting_eV = _double_counting(last, layout)
        if not all(all_finite(x) for x in (sigma_eV, mu_eV, double_counting_eV) if x is not None):
            raise InputError(
                file, "a value of the last iteration is not finite", "The run diverged; repeat it"
            )
        if not (BETA_RANGE[0] < beta_per_eV < BETA_RANGE[1] and sigma_eV.size):
            raise ValueError("its Matsubara mesh is empty or has no temperature")
        return GridSigma(
            describe(layout, stored_settings(archive), beta_per_eV),
            matsubara_eV(beta_per_eV, sigma_eV.shape[1]),
            sigma_eV,
            n_couplings=len(sigma_eV) - len(layout.diagonal()),
            double_counting_eV=double_counting_eV,
            mu_eV=None if mu_eV is None else float(mu_eV),
        )


def _final(archive: Group, file: Path) -> Group:
    if "DMFT_results/last_iter/Sigma_freq_0" not in archive:
        cause = "it holds no results: no iteration has stored a self-energy"
        raise InputError(file, cause, "Name the archive in the output folder of a job that has run")
    return archive["DMFT_results/last_iter"]


def _double_counting(last: Group, layout: Layout) -> Floats | None:
    """The potential is stored per shell, in the same local basis as the self-energy but unsplit."""
    if (shells := load(last.get("DC_pot"))) is None:
        return None
    return np.array(
        [
            shells[layout.first_shell(b.impurity)][b.spin].diagonal()[b.orbitals[i]].real
            for b, i, _ in layout.diagonal()
        ]
    )


def _layout(archive: Group, last: Group, file: Path) -> Layout:
    """Use what the archive says, and for a trimmed one what the self-energy implies."""
    blocks = stored_blocks(archive) or _implied_blocks(last, file)
    if shells := read_shells(archive):
        return Layout(shells, blocks)
    sizes = {b.impurity: max(max(o.orbitals) for o in blocks if o.impurity == b.impurity) + 1 for b in blocks}
    impurities = load(archive.get("DMFT_input/block_structure/corr_to_inequiv"))
    if not isinstance(impurities, list):
        impurities = list(sizes)
        if len(last.get("DC_pot", impurities)) != len(impurities):
            raise ValueError("nothing says which shells belong to which impurity")
    return Layout([Shell(impurity, n, sizes[impurity]) for n, impurity in enumerate(impurities)], blocks)


def _implied_blocks(last: Group, file: Path) -> list[SolverBlock]:
    blocks = []
    for impurity in takewhile(lambda n: f"Sigma_freq_{n}" in last, count()):
        sigma = last[f"Sigma_freq_{impurity}"]
        for name in load(sigma["block_names"]):
            spin, _, number = name.partition("_")
            size = backed(sigma[name]["data"]).shape[1]
            # Only a whole shell, or one split into single orbitals, shows which orbitals a block holds.
            if size > 1 and f"{spin}_1" in sigma:
                cause = "the block structure was trimmed away, so the orbitals of its blocks are unknown"
                raise InputError(file, cause, "Keep DMFT_input when you trim an archive")
            first = int(number or 0)
            blocks.append(SolverBlock(impurity, name, spin, tuple(range(first, first + size))))
    return blocks
