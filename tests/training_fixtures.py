"""Small labelled frames for the tests of mlip-train. The teacher is ASE's EMT."""

import re

import ase.io
import numpy as np
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.data import atomic_numbers

from libsigio.labelled import Labelled


def alloy(seed, elements=("Cu", "Au"), repeats=(2, 1, 1), shift_A=0.15):
    """A strained fcc cell with random elements and displacements."""
    rng = np.random.default_rng(seed)
    atoms = bulk("Cu", cubic=True).repeat(repeats)
    atoms.numbers = [atomic_numbers[element] for element in rng.choice(elements, len(atoms))]
    strain = np.eye(3) * (1 + 0.13 * np.mean(atoms.symbols == "Au")) + rng.normal(0, 0.02, (3, 3))
    atoms.set_cell(atoms.cell @ strain, scale_atoms=True)
    atoms.positions += rng.normal(0, shift_A, atoms.positions.shape)
    return atoms


def frame_of(atoms, calculator=None, **changes):
    """Without a calculator, the frame has the energy 0 and no other label."""
    labels = [0.0]
    if calculator:
        atoms.calc = calculator
        labels = [atoms.get_potential_energy(), atoms.get_forces(), atoms.get_stress(voigt=False)]
    return Labelled(atoms.numbers, atoms.cell.array, atoms.positions, *labels, **changes)


def emt_frames(count, first_seed=0, **options):
    return [
        frame_of(alloy(seed, **options), EMT(), id=str(seed))
        for seed in range(first_seed, first_seed + count)
    ]


def atoms_of(frame, calculator=None):
    return ase.Atoms(frame.numbers, frame.positions_A, cell=frame.cell_A, pbc=True, calculator=calculator)


def write_frames(path, frames):
    """Write through ASE, as a user's script would."""
    images = [atoms_of(frame) for frame in frames]
    for atoms, frame in zip(images, frames, strict=True):
        labels = {"energy": frame.energy_eV, "stress": frame.stress_eV_per_A3}
        atoms.info = {**frame.info, **{name: value for name, value in labels.items() if value is not None}}
        if frame.forces_eV_per_A is not None:
            atoms.arrays["forces"] = frame.forces_eV_per_A
    ase.io.write(path, images)
    return str(path)


def reported(text, group):
    """Return the RMSEs of energy (meV/atom) and force (eV/Å) in a row of the table of errors."""
    words = re.search(rf"^  {group} .*", text, re.MULTILINE)[0].split()
    return [None if word == "-" else float(word) for word in (words[2], words[5])]


def rmse(frames, calculator):
    """The same two, from the calculator."""
    energies, forces = [], []
    for frame in frames:
        atoms = atoms_of(frame, calculator)
        energies.append(1000 * (atoms.get_potential_energy() - frame.energy_eV) / len(atoms))
        forces.extend(atoms.get_forces() - frame.forces_eV_per_A)
    return [float(np.sqrt(np.mean(np.square(errors)))) for errors in (energies, forces)]
