"""Decorations relaxed by the potential that stands in for DFT, and sets of alloys to relax."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixSymmetry

from bench.common import workdir
from sigmelt.potentials.loading import load_potential
from sigmelt.rhea.correction.calculators import energy_function
from sigmelt.rhea.lattice import relaxation
from sigmelt.rhea.lattice.mapping import Rejection, map_to_lattice
from sigmelt.rhea.lattice.volume_scan import IdealCell, NoMinimum, scan_volume

# Each set's lattice, and rough lattice constants of its elements on those sites.
SETS = {
    "noble": ("fcc", {"Ag": 4.15, "Au": 4.16, "Cu": 3.62, "Ni": 3.51, "Pd": 3.94}),
    "hcp": ("hcp", {"Mg": 3.2, "Re": 2.77, "Ta": 2.94, "Ti": 2.94, "Zr": 3.24}),
    "meam": ("fcc", {"Al": 4.05, "Cu": 3.62, "Mg": 4.5}),
}


def relaxed_eV_per_atom(frame, calculator, lattice):
    """Return the energy of the frame's decoration, relaxed from ideal sites: NaN if it leaves its lattice."""
    mapped = map_to_lattice(frame.numbers, frame.cell[:], frame.positions, lattice)
    decoration = mapped.decoration
    try:
        ideal = scan_volume(decoration, energy_function(calculator), mapped.a_A, mapped.c_over_a)
    except NoMinimum:
        ideal = IdealCell(mapped.a_A, mapped.c_over_a, 0, 15)
    cell_A, sites_A = decoration.ideal_A(ideal.a_A, ideal.c_over_a)
    atoms = Atoms(decoration.numbers, sites_A, cell=cell_A, pbc=True, calculator=calculator)
    # As in a DFT code. The noise of single precision would break the symmetry.
    atoms.set_constraint(FixSymmetry(atoms, 1e-4))

    def potential(_, cell_A, positions_A):
        atoms.cell = cell_A
        atoms.positions = positions_A
        virial_eV = atoms.get_stress(voigt=False) * atoms.get_volume()
        return atoms.get_potential_energy(), atoms.get_forces(), virial_eV

    # Five times as tight as the command, so that the truth does not stop on a saddle with it.
    with patch.multiple(relaxation, _LEAST_GAIN_EV=2e-6, _MOST_STEPS=400):
        try:
            return relaxation.relax(decoration, potential, ideal).energy_eV_per_atom
        except Rejection:
            return np.nan


def jelinek_meam():
    """Return the MEAM of Al, Si, Mg, Cu and Fe that comes with LAMMPS: Phys. Rev. B 85, 245102 (2012)."""
    import lammps

    folder = Path(lammps.__file__).parent / "share/lammps/potentials"
    names = "AlS SiS MgS CuS FeS"
    path = workdir("labels") / "meam.in"
    coefficients = f"{folder}/library.meam {names} {folder}/AlSiMgCuFe.meam {names}"
    path.write_text(f"pair_style meam\npair_coeff * * {coefficients}\n")
    return load_potential(f"lammps:{path}:Al,Si,Mg,Cu,Fe")


def rattled_frames(calculator, lattice, constants_A, count=400):
    """Return rattled cells of 8 to 32 atoms and two or three elements, strained by 2% and sheared by 2%."""
    rng = np.random.default_rng(18)
    unit = bulk("Al", a=1, cubic=True) if lattice == "fcc" else bulk("Mg", a=1, covera=1.6, orthorhombic=True)
    frames = []
    for _ in range(count):
        atoms = unit * rng.permutation([2, *rng.integers(1, 3, 2)])
        elements = rng.choice(list(constants_A), rng.integers(2, 4), replace=False)
        atoms.symbols = rng.choice(elements, len(atoms), p=rng.dirichlet(np.full(len(elements), 2)))
        shear = rng.normal(0, 0.02, (3, 3))
        a_A = np.mean([constants_A[symbol] for symbol in atoms.symbols]) * rng.normal(1, 0.02)
        atoms.set_cell(a_A * atoms.cell @ (np.eye(3) + (shear + shear.T) / 2), scale_atoms=True)
        atoms.positions += rng.normal(0, 0.08 * rng.uniform(0.5, 1.5), (len(atoms), 3))
        results = {name: calculator.get_property(name, atoms) for name in ("stress", "forces", "energy")}
        atoms.calc = SinglePointCalculator(atoms, **results)
        frames.append(atoms)
    return frames
