"""What ABINIT's variables say about the structure and the correlated problem."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ase.data import chemical_symbols
from msgspec.structs import replace

from ...errors import InputError
from ...orbitals import REAL_HARMONICS
from ...sigma import Block, Setup, full_matrix_components
from ...structure import MAX_ATOMS, Structure
from ...units import BOHR_A, HARTREE_EV, Floats
from .variables import Input

UNKNOWN_SCHEME = -99
_DOUBLE_COUNTING = {
    UNKNOWN_SCHEME: None,
    0: "none",
    1: "fll",
    2: "amf",
    5: "fll non-magnetic",
    6: "amf non-magnetic",
}
_GEOMETRY = ("acell", "rprim", "angdeg", "scalecart", "natom", "typat", "xred", "xcart", "xangst")


@dataclass(frozen=True)
class Stages:
    """The dataset that calls the solver, and the one before it that only relaxes the density, if any."""

    solving: int
    frozen: int | None


def stages_of(variables: Input) -> Stages:
    dmft = [dataset for dataset in variables.datasets if variables.integer("usedmft", dataset, 0) == 1]
    solving = [dataset for dataset in dmft if variables.integer("dmft_iter", dataset, 0) > 0]
    if not solving:
        raise InputError(
            variables.where, "no dataset solves an impurity problem", "Set usedmft 1 and dmft_iter 1"
        )
    earlier = dmft[: dmft.index(solving[-1])]
    return Stages(solving[-1], earlier[-1] if earlier and earlier[-1] not in solving else None)


def _elements(variables: Input, dataset: int) -> list[str]:
    count = min(variables.integer("ntypat", dataset, 1), len(chemical_symbols))
    numbers = variables.numbers("znucl", dataset, count)
    if not all(0 < number < len(chemical_symbols) for number in numbers):
        raise InputError(variables.where, "znucl names no element", "Give atomic numbers")
    return [chemical_symbols[int(number)] for number in numbers]


def _types(variables: Input, dataset: int) -> list[int]:
    count = variables.integer("natom", dataset, 1)
    if not 0 < count <= MAX_ATOMS:
        raise InputError(variables.where, f"natom is {count}", f"Use 1 to {MAX_ATOMS} atoms")
    types = [int(kind) - 1 for kind in variables.numbers("typat", dataset, count, 1 if count == 1 else None)]
    if not set(types) <= set(range(len(_elements(variables, dataset)))):
        raise InputError(variables.where, "typat names a type beyond ntypat", "Correct one of them")
    return types


def _unit_vectors(angles_deg: Floats) -> Floats:
    cosines = np.cos(np.radians(angles_deg))
    if np.ptp(angles_deg) < 1e-12 and abs(angles_deg[0] - 90) > 1e-12:
        # Three equal angles put the threefold axis along z.
        turns, radius = 2 * np.pi / 3 * np.arange(3), np.sqrt(2 / 3 * (1 - cosines[0]))
        return np.column_stack([radius * np.cos(turns), radius * np.sin(turns), [np.sqrt(1 - radius**2)] * 3])
    return np.linalg.cholesky(np.append(cosines, 1)[[[3, 2, 1], [2, 3, 0], [1, 0, 3]]])


def structure_of(variables: Input, dataset: int) -> Structure:
    types, elements = _types(variables, dataset), _elements(variables, dataset)
    try:
        if variables.find("rprim", dataset):
            vectors = variables.numbers("rprim", dataset, 9).reshape(3, 3)
        else:
            vectors = _unit_vectors(variables.numbers("angdeg", dataset, 3, 90))
        scales = np.outer(
            variables.numbers("acell", dataset, 3, 1), variables.numbers("scalecart", dataset, 3, 1)
        )
        cell_A = vectors * scales * BOHR_A
        to_A = {"xred": cell_A, "xcart": BOHR_A * np.eye(3), "xangst": np.eye(3)}
        name = next((name for name in to_A if variables.find(name, dataset)), "xred")
        given = variables.numbers(name, dataset, 3 * len(types), 0 if len(types) == 1 else None)
        return Structure.of([elements[kind] for kind in types], cell_A, given.reshape(-1, 3) @ to_A[name])
    except ValueError as error:
        raise InputError(
            variables.where, f"the structure is unusable: {error}", "Correct the input"
        ) from None


def with_structure(template: Input, structure: Structure) -> Input:
    """Return the template with its cell and atoms replaced."""
    dataset = stages_of(template).solving
    elements = _elements(template, dataset)
    if sorted(elements) != list(structure.composition):
        cause = f"the template has the types {' '.join(elements)}, not {' '.join(structure.composition)}"
        raise InputError(template.where, cause, "Use a template with one type per element of the structure")
    types = [elements.index(symbol) for symbol in structure.symbols]
    if template.find("natom", dataset):
        before = _types(template, dataset)
        if sorted(before) != sorted(types):
            cause = "the template has another cell formula, so its bands and window do not fit"
            raise InputError(template.where, cause, f"Use a template for these {len(types)} atoms")
        if before != types and any(name == "spinat" for name, _ in template.variables):
            cause = "the atoms are in another order than the template's spinat"
            raise InputError(template.where, cause, "Order the atoms as in the template")
    if np.linalg.det(structure.cell) < 0:
        raise InputError(
            template.where, "the new cell is left-handed, which ABINIT refuses", "Swap two vectors"
        )

    def rows(values: Floats) -> str:
        return "".join("\n " + "".join(f" {value:17.12f}" for value in row) for row in values)

    settings = {
        "acell": "3*1.0",
        "rprim": rows(structure.cell / BOHR_A),
        "natom": len(types),
        # ABINIT refuses lines of over 264 characters.
        "typat": "".join(f"{kind + 1}" + (" " if (k + 1) % 40 else "\n ") for k, kind in enumerate(types)),
        "xred": rows(structure.fractional),
    }
    return template.edited(settings, "The structure, set by sig-init.", _GEOMETRY)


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


def is_template(variables: Input) -> bool:
    """Say whether the cell is left for sig-init to fill in."""
    return not any(name in ("acell", "rprim", "scalecart") for name, _ in variables.variables)


def template_setup(template: Input) -> Setup:
    """Return the state of a template, with one atom of each type standing in for the structure."""
    elements = _elements(template, dataset := stages_of(template).solving)
    stated = template.find("natom", dataset)
    symbols = [elements[kind] for kind in _types(template, dataset)] if stated else elements
    stand_in = Structure.of(symbols, np.eye(3) * len(symbols), np.zeros((len(symbols), 3)))
    setup = setup_of(with_structure(template, stand_in))
    # The window is compared per site, which needs the number of atoms.
    return replace(setup, structure=None, subspace=setup.subspace if stated else None)


def setup_of(variables: Input) -> Setup:
    dataset = stages_of(variables).solving
    if variables.integer("nspinor", dataset, 1) != 1:
        raise InputError(variables.where, "spinor runs (nspinor 2) are not supported", "Use collinear spins")
    structure, types = structure_of(variables, dataset), _types(variables, dataset)
    n_types = len(_elements(variables, dataset))
    momenta = variables.numbers("lpawu", dataset, n_types).astype(int).tolist()
    u_eV, j_eV = (variables.numbers(name, dataset, n_types, 0) * HARTREE_EV for name in ("upawu", "jpawu"))
    atoms = [atom for atom, kind in enumerate(types) if momenta[kind] >= 0]
    temperature_Ha = variables.numbers("tsmear", dataset, 1, 0.01)[0]
    if not atoms or max(momenta) > 3 or temperature_Ha <= 0:
        raise InputError(variables.where, "lpawu or tsmear is out of range", "Correct the input")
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
    below, top = variables.integer("dmftbandi", dataset) - 1, variables.integer("dmftbandf", dataset)
    scheme, solver = variables.integer("dmft_dc", dataset, 1), variables.integer("dmft_solv", dataset, 5)
    return Setup(
        code="abinit",
        beta_per_eV=float(1 / (temperature_Ha * HARTREE_EV)),
        structure=structure,
        blocks=blocks,
        spin_polarised=len(spins) == 2 or variables.integer("nspden", dataset, 1) == 2,
        subspace=f"{(top - below) / len(atoms):g} bands above the lowest {below / len(atoms):g}, per site",
        interaction="density-density" if solver == 5 else f"dmft_solv {solver}",
        double_counting=_DOUBLE_COUNTING.get(scheme, f"dmft_dc {scheme}"),
    )


def frequencies_eV(variables: Input) -> Floats:
    """Return the grid that ABINIT will use: the first dmftqmc_l Matsubara points, then a logarithmic one."""
    dataset = stages_of(variables).solving
    solver = variables.integer("dmft_solv", dataset, 5)
    if solver not in (2, 5):
        cause = f"the frequency grid of dmft_solv {solver} is not known"
        raise InputError(variables.where, cause, "Use dmft_solv 5 (CT-QMC) or 2 (Hubbard I)")
    n_log, n_all = (variables.integer(name, dataset) for name in ("dmft_nwlo", "dmft_nwli"))
    n_linear = variables.integer("dmftqmc_l", dataset) if solver == 5 else 0
    if not (0 <= n_linear < n_log - 1 < 100_000 and n_linear + 1 < n_all):
        raise InputError(variables.where, "dmft_nwlo and dmft_nwli must exceed dmftqmc_l", "Raise them")
    first_Ha = np.pi * variables.numbers("tsmear", dataset, 1, 0.01)[0]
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
