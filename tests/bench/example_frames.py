"""Compute the DFT frames of the `labels` example. It resumes if stopped.

With a Python that has GPAW: python example_frames.py WORK_FOLDER frames.extxyz
"""

import sys
from pathlib import Path

import ase.io
import numpy as np
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator
from gpaw import GPAW, PW, FermiDirac

A_A = {"Ta": 3.32, "W": 3.19}
# Repeats of the cubic cell, frames per decoration, and the decorations (1 is W).
PLAN = [
    ((1, 1, 1), 8, ["00", "11", "01"]),
    ((1, 1, 2), 6, ["0000", "1111", "0001", "0011", "0111"]),
    ((1, 1, 3), 2, ["000001", "000101", "001011", "010111", "011111", "001111"]),
    ((1, 2, 2), 3, ["10000010", "10001101", "11100011", "10110100", "01111101", "11000011", "10000000"]),
]
LABELLER = "GPAW PBE, 250 eV, 6x6x6 k-points per cubic cell, Fermi-Dirac 0.3 eV"


def ideal_cell(repeats, decoration, strain_A=0.0):
    symbols = [list(A_A)[int(digit)] for digit in decoration]
    atoms = bulk("W", "bcc", a=np.mean([A_A[s] for s in symbols]) + strain_A, cubic=True) * repeats
    atoms.symbols = symbols
    return atoms


def computed(atoms, repeats, path):
    if not path.exists():
        atoms.calc = GPAW(
            mode=PW(250, dedecut="estimate"),
            xc="PBE",
            setups={"Ta": "5", "W": "6"},
            # The same mesh in every cell shape, so that their energies compare.
            kpts={"size": [6 // n for n in repeats], "gamma": True},
            occupations=FermiDirac(0.3),
            convergence={"density": 2e-3, "eigenstates": 1e-5, "energy": 2e-4},
            txt=None,
        )
        # The free energy is the one whose derivatives are the forces and the stress.
        results = {"forces": atoms.get_forces(), "stress": atoms.get_stress()}
        energy_eV = atoms.get_potential_energy(force_consistent=True)
        atoms.calc = SinglePointCalculator(atoms, energy=energy_eV, **results)
        atoms.info = {"labelled_by": LABELLER, "energy_kind": "free", "electronic_temperature_K": 3481}
        ase.io.write(path.with_suffix(".part"), atoms, format="extxyz")
        path.with_suffix(".part").replace(path)
    return ase.io.read(path)


def true_energy_eV_per_atom(repeats, decoration, folder):
    """The lowest energy on ideal sites, from a cubic through five volumes."""
    strains_A = np.linspace(-0.08, 0.08, 5)
    energies_eV = [
        computed(ideal_cell(repeats, decoration, s), repeats, folder / f"{decoration}-ideal{i}.xyz")
        .get_potential_energy()
        for i, s in enumerate(strains_A)
    ]  # fmt: skip
    curve = np.polynomial.Polynomial.fit(strains_A, energies_eV, 3)
    return curve(np.linspace(-0.08, 0.08, 1601)).min() / len(decoration)


def main(folder, target):
    folder.mkdir(parents=True, exist_ok=True)
    rng, frames = np.random.default_rng(4), []
    for repeats, count, decorations in PLAN:
        for decoration in decorations:
            truth = true_energy_eV_per_atom(repeats, decoration, folder) if len(decoration) < 6 else None
            for number in range(count):
                atoms = ideal_cell(repeats, decoration, rng.uniform(-0.14, 0.14))
                atoms.positions += rng.normal(0, rng.uniform(0.03, 0.1), (len(atoms), 3))
                frames.append(computed(atoms, repeats, folder / f"{decoration}-{number}.xyz"))
                if truth is not None:
                    frames[-1].info["true_lattice_eV_per_atom"] = round(truth, 5)
    ase.io.write(target, frames, format="extxyz")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
