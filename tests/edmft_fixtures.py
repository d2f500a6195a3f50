"""Small made-up eDMFT run folders."""

import math
import sys

import numpy as np
from ase import Atoms

import fake_edmft

# What to give dmft-run as its command. A further argument sets the seconds per step.
FAKE_COMMAND = [sys.executable, fake_edmft.__file__]
NOMINAL_EV = 25.175  # of U = 5, J = 0.93 and nf0 = 6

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
    text = f"made up\nP   LATTICE,NONEQUIV.ATOMS:{len(atoms):3}\nMODE OF CALC=RELA unit=bohr\n"
    text += "".join(f"{value:10.6f}" for value in cell) + "\n"
    for number, (atom, (x, y, z)) in enumerate(zip(atoms, atoms.get_scaled_positions(), strict=True), 1):
        text += (
            f"ATOM{-number:4}: X={x:10.8f} Y={y:10.8f} Z={z:10.8f}\n          MULT= 1          ISPLIT= 8\n"
        )
        text += f"{atom.symbol:10} NPT=  781  R0=0.00005000 RMT=    1.8000   Z:{atom.number:5.1f}\n"
        for label, row in zip(["LOCAL ROT MATRIX:", "", ""], np.eye(3), strict=True):
            text += f"{label:20}" + "".join(f"{value:10.7f}" for value in row) + "\n"
    identity = " 1 0 0 0.00000000\n 0 1 0 0.00000000\n 0 0 1 0.00000000\n       1\n"
    return text + "   1      NUMBER OF SYMMETRY OPERATIONS\n" + identity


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
        fake_edmft.run(folder, step_s=0)
    return folder
