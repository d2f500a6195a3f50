"""What ABINIT's variables say about the correlated problem and its files."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ...dmft.orbitals import REAL_HARMONICS
from ...dmft.runs import MAX_FREQUENCIES
from ...errors import InputError
from ...formats.sigma import BETA_RANGE, Block, Setup, full_matrix_components
from ...structure import Structure
from ...units import HARTREE_EV, Floats
from .dft import dft_settings
from .geometry import elements_of, structure_of, types_of, with_structure
from .support import check_input
from .variables import Input, stages_of

UNKNOWN_SCHEME = -99
_DOUBLE_COUNTING = {
    UNKNOWN_SCHEME: None,
    0: "none",
    1: "fll",
    2: "amf",
    5: "fll non-magnetic",
    6: "amf non-magnetic",
}


def shell_block(atom: int, angular_momentum: int, harmonics: list[int], **fields: object) -> Block:
    """Return a block of the given real harmonics (from 0) in ABINIT's frame, which is the structure's."""
    return Block(
        atoms=[atom],
        angular_momentum=angular_momentum,
        orbitals=[REAL_HARMONICS[angular_momentum][m] for m in harmonics],
        harmonics=np.eye(2 * angular_momentum + 1)[harmonics].tolist(),
        axes=np.eye(3).tolist(),
        **fields,  # type: ignore[arg-type]
    )


def template_setup(template: Input) -> Setup:
    """Return the state of a template, with one atom of each type standing in for the structure."""
    elements = elements_of(template, dataset := stages_of(template).solving)
    stated = template.find("natom", dataset)
    symbols = [elements[kind] for kind in types_of(template, dataset)] if stated else elements
    stand_in = Structure.of(symbols, np.eye(3) * len(symbols), np.zeros((len(symbols), 3)))
    setup = setup_of(with_structure(template, stand_in))
    # The window is compared per site, which needs the number of atoms.
    return replace(setup, structure=None, dft=None, subspace=setup.subspace if stated else None)


def _beta_per_eV(variables: Input, dataset: int) -> float:
    kt_eV = float(variables.numbers("tsmear", dataset, 1, 0.01)[0] * HARTREE_EV)
    if not 1 / BETA_RANGE[1] < kt_eV < 1 / BETA_RANGE[0]:
        cause = f"tsmear is {kt_eV:g} eV, which is out of range"
        raise InputError(variables.where, cause, "Give its unit, as in tsmear 5000 K; the default is hartree")
    return 1 / kt_eV


def setup_of(variables: Input) -> Setup:
    """Return the problem that the solving dataset sets: one block per correlated atom and spin."""
    check_input(variables)
    dataset = stages_of(variables).solving
    if variables.integer("nspinor", dataset, 1) != 1:
        raise InputError(variables.where, "spinor runs (nspinor 2) are not supported", "Use collinear spins")
    structure = structure_of(variables, dataset)
    types = types_of(variables, dataset)
    n_types = len(elements_of(variables, dataset))
    momenta = variables.numbers("lpawu", dataset, n_types).astype(int).tolist()
    u_eV, j_eV = (variables.numbers(name, dataset, n_types, 0) * HARTREE_EV for name in ("upawu", "jpawu"))
    atoms = [atom for atom, kind in enumerate(types) if momenta[kind] >= 0]
    if not atoms or max(momenta) > 3:
        raise InputError(variables.where, "lpawu is out of range", "Correct the input")
    spins = ["up", "down"] if variables.integer("nsppol", dataset, 1) == 2 else [None]
    t2g = variables.integer("dmft_t2g", dataset, 0) == 1
    shells = [
        (
            atom,
            spin,
            [0, 1, 3] if t2g and momenta[types[atom]] == 2 else list(range(2 * momenta[types[atom]] + 1)),
        )
        for atom in atoms
        for spin in spins
    ]
    maps = full_matrix_components([len(harmonics) for _, _, harmonics in shells])
    blocks = [
        shell_block(
            atom,
            momenta[types[atom]],
            harmonics,
            components=components,
            spin=spin,
            element=structure.symbols[atom],
            U_eV=round(float(u_eV[types[atom]]), 5),
            J_eV=round(float(j_eV[types[atom]]), 5),
        )
        for (atom, spin, harmonics), components in zip(shells, maps, strict=True)
    ]
    below = variables.integer("dmftbandi", dataset) - 1
    top = variables.integer("dmftbandf", dataset)
    scheme = variables.integer("dmft_dc", dataset, 1)
    solver = variables.integer("dmft_solv", dataset, 5)
    return Setup(
        code="abinit",
        beta_per_eV=_beta_per_eV(variables, dataset),
        structure=structure,
        blocks=blocks,
        spin_polarised=len(spins) == 2 or variables.integer("nspden", dataset, 1) == 2,
        subspace=f"{(top - below) / len(atoms):g} bands above the lowest {below / len(atoms):g}, per site",
        interaction="density-density" if solver == 5 else f"dmft_solv {solver}",
        double_counting=_DOUBLE_COUNTING.get(scheme, f"dmft_dc {scheme}"),
        dft=dft_settings(variables, structure),
    )


def spin_signs(variables: Input, setup: Setup) -> dict[int, int]:
    """Return +1 or -1 for each correlated atom to which `spinat` gives a moment."""
    if not (setup.structure and any(block.spin for block in setup.blocks)):
        return {}
    count = 3 * len(setup.structure.symbols)
    signs = np.sign(variables.numbers("spinat", stages_of(variables).solving, count, 0)[2::3])
    return {block.atoms[0]: int(signs[block.atoms[0]]) for block in setup.blocks if signs[block.atoms[0]]}


def frequencies_eV(variables: Input) -> Floats:
    """Return the grid that ABINIT will use: the first dmftqmc_l Matsubara points, then a logarithmic one."""
    dataset = stages_of(variables).solving
    solver = variables.integer("dmft_solv", dataset, 5)
    if solver not in (2, 5):
        cause = f"the frequency grid of dmft_solv {solver} is not known"
        raise InputError(variables.where, cause, "Use dmft_solv 5 (CT-QMC) or 2 (Hubbard I)")
    n_log, n_all = (variables.integer(name, dataset) for name in ("dmft_nwlo", "dmft_nwli"))
    n_linear = variables.integer("dmftqmc_l", dataset) if solver == 5 else 0
    if not (0 <= n_linear < n_log - 1 < MAX_FREQUENCIES and n_linear + 1 < n_all):
        cause = f"dmft_nwlo and dmft_nwli must exceed dmftqmc_l, and dmft_nwlo be at most {MAX_FREQUENCIES}"
        raise InputError(variables.where, cause, "Correct them")
    first_Ha = np.pi / (_beta_per_eV(variables, dataset) * HARTREE_EV)
    steps = n_log - n_linear - 1
    span = n_all - n_linear - 1
    rate = 2 * np.log(2 * first_Ha * span / 0.5) / steps
    n = np.concatenate(
        [np.arange(n_linear), n_linear + span * np.expm1(rate * np.arange(steps)) / np.expm1(rate * steps)]
    )
    if solver == 5:
        n = np.unique(np.floor(n + 0.5))
    return np.asarray((2 * np.append(n, n_all - 1) + 1) * first_Ha * HARTREE_EV)


def sigma_names(variables: Input, stem: str, setup: Setup, dataset: int) -> list[str]:
    """Return the self-energy file of each block, relative to the run folder."""
    prefix = (variables.string("outdata_prefix") or f"{stem}o") + (f"_DS{dataset}" if dataset else "")
    return [
        f"{prefix}Self-omega_iatom{block.atoms[0] + 1:04d}_isppol{2 if block.spin == 'down' else 1}"
        for block in setup.blocks
    ]


def pseudo_paths(variables: Input) -> list[Path]:
    """Return the PAW files as the input names them. A `$NAME` in them is ABINIT's to expand."""
    folder = Path(variables.string("pp_dirpath") or "")
    return [folder / name.strip() for name in (variables.string("pseudos") or "").split(",") if name.strip()]
