"""What goes wrong with labelled frames, and clean frames that only look odd."""

from dataclasses import replace

import numpy as np
from ase import Atoms
from ase.build import bulk, fcc100, fcc111
from ase.calculators.emt import EMT
from ase.cluster import Icosahedron
from ase.data import covalent_radii
from ase.units import GPa

from libsigio.labelled import Labelled
from sigmelt.potentials.neighbours import find_pairs
from training_fixtures import alloy, frame_of


def _shifted(frame, eV_per_atom):
    return replace(frame, energy_eV=frame.energy_eV + eV_per_atom * len(frame.numbers))


def with_stress_times(frame, factor):
    stress = factor * frame.stress_eV_per_A3
    return replace(frame, stress_eV_per_A3=stress, stress_as_written=stress)


# Each takes a frame and a random generator.
ENERGY_FAULTS = {
    "zero energy": lambda f, _: replace(f, energy_eV=0.0),
    "high energy": lambda f, _: _shifted(f, 0.5),
    "absurd energy": lambda f, _: replace(f, energy_eV=-1e9),
    "shifted energy": lambda f, rng: _shifted(f, rng.choice([-1, 1]) * rng.uniform(0.2, 2)),
}
FORCE_FAULTS = {
    "zero forces": lambda f, _: replace(f, forces_eV_per_A=0 * f.forces_eV_per_A),
    "gradients": lambda f, _: replace(f, forces_eV_per_A=-f.forces_eV_per_A),
    "large forces": lambda f, _: replace(f, forces_eV_per_A=51.4 * f.forces_eV_per_A),
    "forces in another order": lambda f, _: replace(f, forces_eV_per_A=np.roll(f.forces_eV_per_A, 1, 0)),
}
STRESS_FAULTS = {
    "stress negated": lambda f, _: with_stress_times(f, -1),
    "stress in GPa": lambda f, _: with_stress_times(f, 1 / GPa),
}


def corrupted(frames, share, rng, faults):
    """Return the frames with a share of them spoilt, and the name of each one's fault by its position."""
    frames = list(frames)
    spoilt = {}
    for number in rng.choice(len(frames), round(share * len(frames)), replace=False).tolist():
        has_stress = frames[number].stress_eV_per_A3 is not None
        spoilt[number] = str(rng.choice([name for name in faults if has_stress or name not in STRESS_FAULTS]))
        frames[number] = faults[spoilt[number]](frames[number], rng)
    return frames, spoilt


def _boxed(atoms):
    atoms.cell, atoms.pbc = 22 * np.eye(3), True
    return atoms


def _scaled(atoms, scale):
    atoms.set_cell(scale * atoms.cell, scale_atoms=True)
    return atoms


def odd_frames(kind, count, rng):
    """Return correctly labelled frames that are unlike the rattled fcc cells of `emt_frames`."""

    def one():
        element, other = rng.choice(["Cu", "Au"], 2)
        match kind:
            case "dimer":
                return _boxed(Atoms([element, other], [[0, 0, 0], [0, 0, rng.uniform(1.4, 5.5)]]))
            case "surface":
                atoms = (fcc111, fcc100)[rng.integers(2)](element, (2, 2, 3), vacuum=7, periodic=True)
            case "cluster":
                atoms = _boxed(Icosahedron(element, 2))
            case "compressed":
                return _scaled(alloy(rng.integers(10**6), shift_A=0.08), rng.uniform(0.75, 0.9))
            case "expanded":
                return _scaled(bulk(element), rng.uniform(1.1, 1.7))
            case "disordered":
                return alloy(rng.integers(10**6), repeats=(2, 2, 1), shift_A=0.4)
            case "hydride":
                atoms = alloy(rng.integers(10**6), shift_A=0.05)
                atoms += Atoms("H", [atoms.cell[1] / 2])
        atoms.rattle(0.06, rng=rng)
        return atoms

    return [frame_of(one(), EMT(), id=f"{kind}-{number}") for number in range(count)]


ODD_KINDS = "dimer", "surface", "cluster", "compressed", "expanded", "disordered", "hydride"


def salts(count, n_elements, rng):
    """Return rattled rock-salt cells of one anion and one or two cations, under Morse and Yukawa pairs.

    Each element has a random charge and stiffness, so that no trend of the periodic table predicts it.
    """
    anions = np.array([8, 9, 7, 17, 16])[: max(1, n_elements // 8)]
    cations = np.setdiff1d(np.arange(12, 80), [*anions, 18, 36, 54])[: n_elements - len(anions)]
    charges, depths, own_eV = rng.uniform(0.6, 1.5, 80), rng.uniform(0.5, 1.2, 80), rng.uniform(-9, -1, 80)
    charges[anions] *= -1
    frames = []
    for number in range(count):
        atoms = bulk("NaCl", "rocksalt", a=2, cubic=True)
        numbers = np.where(atoms.numbers == 17, rng.choice(anions), rng.choice(rng.choice(cations, 2), 8))
        bond_A = 2 * covalent_radii[numbers].mean() * rng.uniform(0.92, 1.08)
        cell_A = bond_A * atoms.cell.array
        positions_A = bond_A * atoms.positions + rng.normal(0, rng.uniform(0.02, 0.2), (8, 3))
        i, j, vectors_A = find_pairs(positions_A, cell_A, 7.0)
        a, b = numbers[i], numbers[j]

        def pair_eV(r_A, a=a, b=b):
            decay = np.exp(-1.4 * (r_A - covalent_radii[a] - covalent_radii[b]))
            screened = 14.4 * charges[a] * charges[b] * np.exp(-r_A / 2) / r_A
            return (0.4 * depths[a] * depths[b] * (decay**2 - 2 * decay) + screened) * (
                1 - (r_A / 7) ** 2
            ) ** 2

        r_A = np.linalg.norm(vectors_A, axis=1)
        pulls = vectors_A * (pair_eV(r_A + 1e-20j).imag * 1e20 / r_A)[:, None]
        forces = np.zeros((8, 3))
        np.add.at(forces, i, pulls)
        stress = pulls.T @ vectors_A / 2 / np.linalg.det(cell_A)
        energy_eV = pair_eV(r_A).sum() / 2 + own_eV[numbers].sum()
        frames.append(Labelled(numbers, cell_A, positions_A, energy_eV, forces, stress, str(number)))
    return frames
