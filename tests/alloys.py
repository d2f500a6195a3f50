"""Small rattled alloys with a known answer. ASE's EMT stands in for DFT."""

import numpy as np
from ase.build import bulk, make_supercell
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from scipy.optimize import newton
from scipy.spatial.transform import Rotation

from libsigio.labelled import Labelled
from sigmelt.rhea.correction.job import Corrector, Job

EMT_NAME = "ase.calculators.emt:EMT"
A_A = {"bcc": 3.05, "fcc": 3.85, "hcp": 2.72}


def decorated(rng, lattice="fcc", supercell=((2, 0, 0), (0, 2, 0), (0, 0, 3)), elements=("Cu", "Au")):
    atoms = make_supercell(bulk("Cu", lattice, a=A_A[lattice]), supercell)
    atoms.symbols = [elements[int(k)] for k in rng.random(len(atoms)) < rng.uniform(0.2, 0.8)]
    return atoms


def disturbed(atoms, rng, rattle_A=0.06, strain=0.03, shear=0.0):
    atoms, shape = atoms.copy(), rng.uniform(-shear, shear, (3, 3))
    deformation = np.eye(3) * (1 + rng.uniform(-strain, strain)) + (shape + shape.T) / 2
    atoms.set_cell(atoms.cell @ deformation, scale_atoms=True)
    atoms.positions += rng.normal(0, rattle_A, (len(atoms), 3))
    return atoms


def disguised(atoms, rng):
    """The same structure with other cell vectors, orientation, origin and order of atoms."""
    atoms = atoms[rng.permutation(len(atoms))]
    change = (np.eye(3) + np.triu(rng.integers(-2, 3, (3, 3)), 1))[rng.permutation(3)]
    turn = Rotation.random(rng=rng).as_matrix()
    atoms.set_cell(change @ atoms.cell @ turn)
    atoms.positions = atoms.positions @ turn + rng.uniform(-9, 9, 3)
    return atoms


def with_emt(atoms, **info):
    atoms = atoms.copy()
    emt = EMT()
    results = {name: emt.get_property(name, atoms) for name in ("stress", "forces", "energy")}
    atoms.calc, atoms.info = SinglePointCalculator(atoms, **results), info
    return atoms


def true_label(ideal):
    """Return the lowest energy per atom and its scale, where EMT's own pressure vanishes."""
    atoms = ideal.copy()
    atoms.calc = EMT()

    def tension(scale):
        atoms.set_cell(ideal.cell * scale, scale_atoms=True)
        # So weighted, it is nearly linear in the scale.
        return atoms.get_stress()[:3].sum() * scale**10

    scale = newton(tension, 1, x1=0.99, tol=1e-4)
    return atoms.get_potential_energy() / len(atoms), scale


def as_frame(atoms, identity="0"):
    results = atoms.calc.results if atoms.calc else {}
    stress = atoms.get_stress(voigt=False) if "stress" in results else None
    geometry = atoms.numbers, atoms.cell[:], atoms.positions
    return Labelled(*geometry, results.get("energy"), results.get("forces"), stress, identity, "toy:1")


def corrected(frames, save=None, **options):
    return list(Corrector(list(frames), Job(**options), save=save).labels())
