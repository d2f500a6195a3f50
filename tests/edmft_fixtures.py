"""Small made-up eDMFT run folders."""

import math
import sys

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

import fake_edmft

# What to give dmft-run as its command. A further argument sets the seconds per step, or is `paced`.
FAKE_COMMAND = [sys.executable, fake_edmft.__file__]
NOMINAL_EV = 25.175  # of U = 5, J = 0.93 and nf0 = 6

QUARTER_TURN = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
SCREW_AXES = np.array([[0, 0.6, 0.8], [0, -0.8, 0.6], [1, 0, 0]])

_R = 0.70710679
# z^2, x^2-y^2, xz, yz and xy over the complex harmonics m = -2..2.
D_ORBITALS = np.array(
    [
        [0, 0, 1, 0, 0],
        [_R, 0, 0, 0, _R],
        [0, _R, 0, -_R, 0],
        [0, 1j * _R, 0, 1j * _R, 0],
        [-1j * _R, 0, 0, 0, 1j * _R],
    ]
)


def iron(n_atoms=1, volume_A3_per_atom=12.0):
    """Return a row of simple-cubic cells."""
    return Atoms("Fe", cell=np.eye(3) * volume_A3_per_atom ** (1 / 3), pbc=True) * (n_atoms, 1, 1)


def struct_text(atoms):
    """Return a struct file in which no two atoms are equivalent."""
    cell = atoms.cell.cellpar() / ([fake_edmft.BOHR_A] * 3 + [1] * 3)
    sites = zip(atoms.symbols, atoms.get_scaled_positions(), strict=True)
    kinds = [(symbol, [fractions], np.eye(3)) for symbol, fractions in sites]
    return symmetric_struct_text("P", cell, kinds, [(np.eye(3), np.zeros(3))])


def symmetric_struct_text(lattice, cell, kinds, operations=()):
    """Return a struct file. `cell` is three lengths in bohr and three angles.

    Each of `kinds` is an element, the fractions of its equivalent atoms, and the first one's local axes as
    rows. Each of `operations` is a rotation and a translation, which act on fractions.
    """
    text = f"made up\n{lattice:4}LATTICE,NONEQUIV.ATOMS:{len(kinds):3}\nMODE OF CALC=RELA unit=bohr\n"
    text += "".join(f"{value:10.6f}" for value in cell) + "\n"
    for number, (symbol, fractions, axes) in enumerate(kinds, 1):
        first, *others = (f"{-number:4}: X={x:10.8f} Y={y:10.8f} Z={z:10.8f}\n" for x, y, z in fractions)
        text += f"ATOM{first}          MULT={len(fractions):2}          ISPLIT= 8\n"
        text += "".join(f"    {line}" for line in others)
        text += f"{symbol:10} NPT=  781  R0=0.00005000 RMT=    1.8000   Z:{atomic_numbers[symbol]:5.1f}\n"
        for label, row in zip(["LOCAL ROT MATRIX:", "", ""], np.transpose(axes), strict=True):
            text += f"{label:20}" + "".join(f"{value:10.7f}" for value in row) + "\n"
    text += f"{len(operations):4}      NUMBER OF SYMMETRY OPERATIONS\n"
    for number, (rotation, translation) in enumerate(operations, 1):
        for (a, b, c), shift in zip(np.array(rotation, int), translation, strict=True):
            text += f"{a:2}{b:2}{c:2}{shift:11.8f}\n"
        text += f"{number:8}\n"
    return text


def screw_struct_text():
    """Return P4₁ with four Fe on a general position: atom k is the first after k quarter turns about z.

    The first has the local axes SCREW_AXES.
    """
    operations = [(np.linalg.matrix_power(QUARTER_TURN, k), [0, 0, k / 4]) for k in range(4)]
    fractions = [(rotation @ [0.1, 0.3, 0.05] + shift) % 1 for rotation, shift in operations]
    return symmetric_struct_text("P", [8, 8, 12, 90, 90, 90], [("Fe", fractions, SCREW_AXES)], operations)


def matrix_text(matrix):
    return "".join(" ".join(map(str, row)) + "\n" for row in np.asarray(matrix).tolist())


def indmfl_text(atoms, siginds, axes=None, transformation=D_ORBITALS):
    """Return an indmfl file with one d block per atom (counted from 0). `axes` applies to each."""
    text = f"5 30 1 5   # window and projector\n1 0.025 0.025 200 -3.0 1.0\n{len(atoms)}\n"
    for cix, atom in enumerate(atoms, 1):
        text += (
            f"{atom + 1} 1 0\n2 2 {cix}\n"
            if axes is None
            else f"{atom + 1} 1 -1\n2 2 {cix}\n{matrix_text(axes)}"
        )
    text += f"#======\n{len(atoms)} 5 5\n"
    for cix, sigind in enumerate(siginds, 1):
        count = len(set(np.ravel(sigind)) - {0})
        labels = ["eg", "t2g"] if count == 2 else ["z^2", "x^2-y^2", "xz", "yz", "xy"][:count]
        text += (
            f"{cix} {len(sigind)} {count}\n#---\n{' '.join(map(repr, labels))}\n#---\n{matrix_text(sigind)}"
        )
        text += "#---\n" + matrix_text(np.array(transformation, complex).view(float))
    return text


def write_run(
    folder,
    *,
    finished=True,
    structure=None,
    impurities=1,
    degenerate=False,
    magnetic=False,
    forces=False,
    beta=5.0,
    finish=10,
    settings="",
):
    """Write a run named `case` with a cold start, run it to the end if `finished`, and return `folder`.

    `structure` is an ase.Atoms, by default `iron(impurities)`. Each atom of Sc to Zn is an impurity of its
    own, with five components, or eg and t2g if `degenerate`, and twice as many if `magnetic`.
    `settings` is appended to params.dat.
    """
    folder.mkdir(parents=True, exist_ok=True)
    structure = iron(impurities) if structure is None else structure
    atoms = [atom.index for atom in structure if 21 <= atom.number <= 30]
    pattern = np.array([1, 1, 2, 2, 2] if degenerate else [1, 2, 3, 4, 5])
    n_spins = 1 + magnetic
    numbers = pattern + pattern.max() * np.arange(len(atoms) * n_spins).reshape(-1, n_spins, 1)
    files = {
        "case.struct": struct_text(structure),
        "case.in2": "FOR\n" if forces else "TOT\n",
        "case.indmfi": f"{len(atoms)}\n"
        + "".join(f"{n.size}\n{matrix_text(np.diag(n.ravel()))}" for n in numbers),
        "projectorw.dat": "# made up\n",
        "params.dat": f"DCs = 'nominal'  # scheme\nmax_dmft_iterations = 1\nmax_lda_iterations = 100\n"
        f"finish = {finish}  # outer cycles\n",
    }
    for spin, name in enumerate(["case.indmfl", "case.indmfldn"][:n_spins]):
        files[name] = indmfl_text(atoms, [np.diag(row) for row in numbers[:, spin]])
    for k in range(len(atoms)):
        files["params.dat"] += (
            f'iparams{k} = {{"U": [5.0, "# F0"], "J": [0.93, "# Hund"], "nf0": [6.0, "# nominal"],\n'
            f'  "beta": [{beta}, "# 1/eV"], "CoulombF": ["\'Ising\'", "# form"], "nom": [30, "# sampled"]}}\n'
        )
    files["params.dat"] += settings
    for name, text in files.items():
        (folder / name).write_text(text)
    omega_eV = (2 * np.arange(1, (300 * beta - 1) / (2 * math.pi)) - 1) * math.pi / beta
    cold_eV = np.full((numbers.max(), len(omega_eV)), NOMINAL_EV + 0j)
    fake_edmft.write_sig_inp(folder / "sig.inp", omega_eV, cold_eV, [NOMINAL_EV] * len(cold_eV))
    if finished:
        fake_edmft.run(folder)
    return folder
