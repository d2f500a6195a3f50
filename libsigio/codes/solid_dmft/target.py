"""A prepared folder, and the files that make its job start from a given self-energy."""

from pathlib import Path
from typing import NoReturn

import numpy as np

from ...dmft.runs import Files, Start, Target
from ...errors import InputError
from ...legendre import matsubara_eV
from .analysis import plan_layout
from .donor import donor_archive
from .hdf import load, open_archive
from .layout import describe
from .paths import START_FILE, find_archive, find_config, has_results, job_archive
from .settings import Settings, edit_config, of_impurity, read_config


def open_job(folder: Path) -> NoReturn:
    """Raise InputError: sigmelt does not launch solid_dmft."""
    raise InputError(folder, "solid_dmft cannot be run from here", "Run it yourself, then use dmft-converged")


def read_target(folder: Path) -> Target:
    """Describe a prepared folder. One that has iterations is refused."""
    config = find_config(folder)
    settings = read_config(config) if config else Settings()
    file = job_archive(config, settings) if config else find_archive(folder)
    if file:
        with open_archive(file) as archive:
            if has_results(archive):
                cause = "its job already has iterations and would ignore a start, so it was left alone"
                raise InputError(file, cause, "Prepare a new folder with the converter's archive")
    if config is None:
        raise InputError(folder, "it has no solid_dmft config file", "Add dmft_config.toml")
    if file is None:
        cause = f"the converter's archive {settings.seedname}.h5 is missing"
        raise InputError(config, cause, "Run the converter once in this folder")
    if settings.gw_embedding:
        raise InputError(config, "GW embedding does not load a start", "Use a DFT+DMFT job")
    if settings.beta is None or settings.solver_type == "ftps":
        raise InputError(config, "the job is on the real axis", "Set beta and use a Matsubara solver")
    with open_archive(file) as archive:
        layout, degenerate = plan_layout(archive, settings, config)
        rotations = load(archive.get("DMFT_input/rot_mat", archive["dft_input/rot_mat"]))

    def files(start: Start | None, relax: bool) -> tuple[Files, list[str]]:
        changes: dict[str, bool | float | str | None] = {
            "load_sigma": start is not None,
            "path_to_sigma": None if start is None else START_FILE,
            "load_sigma_iter": None,
        }
        if start and start.mu_eV is not None and not _mu_held(settings):
            changes["mu_initial_guess"] = float(start.mu_eV)
        elif settings.path_to_sigma == START_FILE:
            changes["mu_initial_guess"] = None  # it belongs to the start that is being replaced
        edited = edit_config(config, changes)
        # In either order, the config never names a file that is not there.
        if start is None:
            return {config.name: edited, START_FILE: None}, []
        donor = donor_archive(start, layout, degenerate, rotations, settings, config)
        return {START_FILE: donor, config.name: edited}, _notes(start, relax, settings)

    fixed_eV = settings.dc_fixed_value if settings.dc else 0.0
    sites = sorted({shell.atom for shell in layout.shells})
    moments = {
        sites.index(shell.atom): of_impurity(settings.magmom, shell.impurity) for shell in layout.shells
    }
    return Target(
        describe(layout, settings, settings.beta),
        matsubara_eV(settings.beta, settings.n_iw),
        files,
        double_counting_eV=None if fixed_eV is None else np.full(len(layout.diagonal()), fixed_eV),
        double_counting_fixed=fixed_eV is not None,
        spins={
            atom: int(np.sign(moment)) for atom, moment in moments.items() if moment and settings.magnetic
        },
        # Some releases raise Σ of the spin that magmom names, and so favour the other.
        spins_relative=True,
    )


def _mu_held(settings: Settings) -> bool:
    return settings.fixed_mu_value is not None or settings.mu_update_freq > 1


def _notes(start: Start, relax: bool, settings: Settings) -> list[str]:
    notes = []
    if start.mu_eV is not None and _mu_held(settings):
        key = "mu_update_freq" if settings.fixed_mu_value is None else "fixed_mu_value"
        notes.append(
            f"the start's mu was left out, because {key} stops the job from correcting it each solve"
        )
    if relax and settings.csc:
        notes.append(
            "solid_dmft cannot relax the density on a frozen self-energy: it first updates the density after "
            f"n_iter_dmft_first = {settings.n_iter_dmft_first} solves, and a warm start needs only 1"
        )
    elif relax:
        notes.append("this is a one-shot job, so there is no density to relax")
    if settings.spin_polarised:
        notes.append("a magnetic job that loads a start takes its moments from it, and keeps no degeneracies")
    if settings.noise_level_initial_sigma:
        notes.append("noise_level_initial_sigma adds noise to the start")
    return notes
