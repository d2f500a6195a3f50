"""The structure in an ABINIT input: reading it, and putting another in its place."""

import numpy as np
from ase.data import chemical_symbols

from ...errors import InputError
from ...structure import MAX_ATOMS, Structure
from ...units import BOHR_A, Floats
from .variables import Input, stages_of

_GEOMETRY = ("acell", "rprim", "angdeg", "scalecart", "natom", "typat", "xred", "xcart", "xangst")


def elements_of(variables: Input, dataset: int) -> list[str]:
    """Return the chemical symbol of each type of atom (`znucl`)."""
    if not 0 < (count := variables.integer("ntypat", dataset, 1)) < len(chemical_symbols):
        raise InputError(variables.where, f"ntypat is {count}", "Give the number of elements")
    numbers = variables.numbers("znucl", dataset, count)
    if not all(1 <= number < len(chemical_symbols) for number in numbers):
        raise InputError(variables.where, "znucl names no element", "Give atomic numbers")
    return [chemical_symbols[int(number)] for number in numbers]


def types_of(variables: Input, dataset: int) -> list[int]:
    """Return each atom's type (`typat`), counted from 0."""
    count = variables.integer("natom", dataset, 1)
    if not 0 < count <= MAX_ATOMS:
        raise InputError(variables.where, f"natom is {count}", f"Use 1 to {MAX_ATOMS} atoms")
    types = [int(kind) - 1 for kind in variables.numbers("typat", dataset, count, 1 if count == 1 else None)]
    if not set(types) <= set(range(len(elements_of(variables, dataset)))):
        raise InputError(variables.where, "typat names a type beyond ntypat", "Correct one of them")
    return types


def _unit_vectors(angles_deg: Floats) -> Floats:
    cosines = np.cos(np.radians(angles_deg))
    if np.ptp(angles_deg) < 1e-12 and abs(angles_deg[0] - 90) > 1e-12:
        # Three equal angles put the threefold axis along z.
        turns = 2 * np.pi / 3 * np.arange(3)
        radius = np.sqrt(2 / 3 * (1 - cosines[0]))
        return np.column_stack([radius * np.cos(turns), radius * np.sin(turns), [np.sqrt(1 - radius**2)] * 3])
    return np.linalg.cholesky(np.append(cosines, 1)[[[3, 2, 1], [2, 3, 0], [1, 0, 3]]])


def structure_of(variables: Input, dataset: int) -> Structure:
    """Return the dataset's cell and atoms in Å."""
    types = types_of(variables, dataset)
    elements = elements_of(variables, dataset)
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
    elements = elements_of(template, dataset)
    if sorted(elements) != list(structure.composition):
        cause = f"the template has the types {' '.join(elements)}, not {' '.join(structure.composition)}"
        raise InputError(template.where, cause, "Use a template with one type per element of the structure")
    types = [elements.index(symbol) for symbol in structure.symbols]
    if template.find("natom", dataset):
        before = types_of(template, dataset)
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


def is_template(variables: Input) -> bool:
    """Say whether the cell is left for sig-init to fill in."""
    return not any(name in ("acell", "rprim", "scalecart") for name, _ in variables.variables)
