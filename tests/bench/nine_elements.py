"""A synthetic set shaped like RHEA, with SevenNet-0 standing in for DFT.

The cells follow from a seed. SevenNet-0's results take an hour of CPU, so they are stored beside this
file. To compute them again, delete `nine_elements.npz` and run this module; it resumes if stopped.
Given a saved fit, it computes the frames of a second seed instead. Their relaxations take three hours.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from bench.common import workdir
from bench.true_relaxations import relaxed_eV_per_atom

STORED = Path(__file__).with_suffix(".npz")
FRESH = STORED.with_name("nine_elements_fresh.npz")
RELAXED = STORED.with_name("nine_elements_relaxed.npz")
N_FRAMES = 6449
N_ORDERED = 2699
CHUNK = 50
# Frames from another seed, which took no part in the design.
N_FRESH = 1000
FRESH_SEED = 1810
# The first frames have true labels. They were used in the design, as were 1,000 frames of the seed 1809.
N_TRUE = 3500
# Rough bcc lattice constants, on which the strain is centred.
A_A = {
    "Cr": 2.85,
    "Hf": 3.54,
    "Mo": 3.17,
    "Nb": 3.32,
    "Ta": 3.32,
    "Ti": 3.25,
    "V": 2.99,
    "W": 3.19,
    "Zr": 3.57,
}
BULK_EV_PER_A3 = dict(zip(A_A, (1.5, 0.65, 1.6, 1.07, 1.22, 0.66, 1.15, 1.9, 0.55), strict=True))
# The share of RHEA's random cells within each strain.
STRAIN_A, SHARE = [0, 0.02, 0.05, 0.10, 0.20, 0.35], [0, 0.057, 0.223, 0.455, 0.723, 1]


def _sites(m):
    corners = np.array(list(itertools.product(range(m), repeat=3)))
    return np.vstack([corners, corners + 0.5])


def _ordered(rng):
    """One to three concentration waves that fit a 2x2x2 cell decide which sites are alike."""
    sites = _sites(4 if rng.random() < 0.03 else 2)
    waves = rng.integers(0, 3, (rng.integers(1, 4), 3)) / 2
    _, kinds = np.unique(np.round(4 * sites @ waves.T) % 4, axis=0, return_inverse=True)
    elements = rng.choice(list(A_A), rng.choice([2, 3, 4, 5], p=[0.35, 0.3, 0.25, 0.1]), replace=False)
    on_kind = np.concatenate([elements, rng.choice(elements, 16)])[: kinds.max() + 1]
    return sites, rng.permutation(on_kind)[kinds], np.clip(rng.normal(0, 0.045), -0.2, 0.2)


def _random(rng):
    n_elements = 2 if rng.random() < 0.45 else rng.integers(3, 10)
    shares = rng.dirichlet(np.full(n_elements, 2.0))
    if n_elements == 2:
        shares = np.array([first := rng.integers(1, 9) / 9, 1 - first])
    counts = np.diff(np.round(54 * np.cumsum([0, *shares])).astype(int))
    symbols = np.repeat(rng.choice(list(A_A), n_elements, replace=False), counts)
    return _sites(3), rng.permutation(symbols), rng.choice([-1, 1]) * np.interp(rng.random(), SHARE, STRAIN_A)


def cells(n_frames=N_FRAMES, seed=150):
    """Yield each frame with its ideal sites at the same volume. The mean displacement is 0.13 Å."""
    rng = np.random.default_rng(seed)
    for ordered in rng.permutation(n_frames) < N_ORDERED * n_frames / N_FRAMES:
        sites, symbols, strain_A = (_ordered if ordered else _random)(rng)
        a_A = np.mean([A_A[symbol] for symbol in symbols]) + strain_A
        ideal = Atoms(symbols, sites * a_A, cell=np.eye(3) * a_A * (sites.max() + 0.5), pbc=True)
        given = ideal.copy()
        given.positions += rng.normal(0, 0.13 / np.sqrt(8 / np.pi) * rng.uniform(0.5, 1.5), sites.shape)
        given.info["config_type"] = "ordered" if ordered else "random"
        yield given, ideal


def sevennet():
    from sevenn.calculator import SevenNetCalculator

    return SevenNetCalculator("7net-0", device="cpu")


def _in_chunks(name, function, items):
    """Return `function` of every item as joined arrays, keeping each finished chunk."""
    parts = []
    for start in range(0, len(items), CHUNK):
        path = workdir("nine-elements") / f"{name}-{start:05}.npz"
        if not path.exists():
            rows = [function(item) for item in items[start : start + CHUNK]]
            np.savez(path.with_name("part.npz"), **{k: np.concatenate([r[k] for r in rows]) for k in rows[0]})
            path.with_name("part.npz").replace(path)
        parts.append(dict(np.load(path)))
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def _evaluate(atoms, calculator):
    atoms = atoms.copy()
    atoms.calc = calculator
    return {
        "energy_eV": [atoms.get_potential_energy()],
        "volume_A3": [atoms.get_volume()],
        "stress_eV_per_A3": [atoms.get_stress().astype(np.float32)],
        "forces_eV_per_A": atoms.get_forces().astype(np.float16),
    }


def _true_label(ideal, a_A, calculator):
    """Follow SevenNet-0's pressure to the best volume. The last step, under 1 meV/atom, is a parabola's."""
    atoms, last = ideal.copy(), None
    bulk_eV_per_A3 = 1 / np.mean([1 / BULK_EV_PER_A3[symbol] for symbol in atoms.symbols])
    log_volume = np.log(a_A**3 / 2 * len(atoms))
    while True:
        atoms.set_cell(np.eye(3) * np.exp(log_volume / 3), scale_atoms=True)
        found = _evaluate(atoms, calculator)
        tension = float(found["stress_eV_per_A3"][0][:3].mean())
        if last:
            bulk_eV_per_A3 = np.clip((tension - last[1]) / (log_volume - last[0]), 0.3, 3)
        step = np.clip(-tension / bulk_eV_per_A3, -0.1, 0.1)
        drop_eV = -tension * step * np.exp(log_volume) / 2
        if drop_eV < 1e-3 * len(atoms):
            return {"true_eV_per_atom": [(found["energy_eV"][0] - drop_eV) / len(atoms)]}
        last, log_volume = (log_volume, tension), log_volume + step


def labelled_frames(results, *which):
    """`which` are the arguments of `cells`."""
    frames, start = [], 0
    rows = zip(results["energy_eV"], results["volume_A3"], results["stress_eV_per_A3"], strict=True)
    for (energy_eV, volume_A3, stress), (atoms, _) in zip(rows, cells(*which), strict=False):
        if not np.isclose(atoms.get_volume(), volume_A3):
            raise RuntimeError(f"NumPy's random numbers have changed: delete {STORED} and compute it again")
        forces = results["forces_eV_per_A"][start : (start := start + len(atoms))].astype(float)
        atoms.calc = SinglePointCalculator(
            atoms, energy=energy_eV, forces=forces, stress=stress.astype(float)
        )
        frames.append(atoms)
    return frames


def compute():
    from alloys import as_frame, corrected

    calculator, pairs = sevennet(), list(cells())
    results = _in_chunks("given", lambda pair: _evaluate(pair[0], calculator), pairs)
    # Our own volumes only start the search, which saves half of its steps.
    labels = corrected(map(as_frame, labelled_frames(results)), max_uncertainty_meV=np.inf)
    starts = [(ideal, label.a_relaxed_A or 3.25) for (_, ideal), label in zip(pairs, labels, strict=True)]
    truth = _in_chunks("true", lambda start: _true_label(*start, calculator), starts[:N_TRUE])
    np.savez_compressed(STORED, **results, **truth)


def compute_fresh(fit):
    """`fit` is one that was saved from the stored set. Its volumes only start the search."""
    from alloys import as_frame, corrected

    calculator = sevennet()
    pairs = list(cells(N_FRESH, FRESH_SEED))
    results = _in_chunks(f"given-{FRESH_SEED}", lambda pair: _evaluate(pair[0], calculator), pairs)
    frames = map(as_frame, labelled_frames(results, N_FRESH, FRESH_SEED))
    labels = corrected(frames, surrogate=fit, max_uncertainty_meV=np.inf, relax=False, screen=False)
    starts = [(ideal, label.a_relaxed_A or 3.25) for (_, ideal), label in zip(pairs, labels, strict=True)]
    truth = _in_chunks(f"true-{FRESH_SEED}", lambda start: _true_label(*start, calculator), starts)
    np.savez_compressed(FRESH, **results, **truth)


def compute_relaxed():
    """Relax the second seed's decorations."""
    calculator = sevennet()

    def relaxed(pair):
        return {"relaxed_eV_per_atom": [relaxed_eV_per_atom(pair[1], calculator, "bcc")]}

    pairs = list(cells(N_FRESH, FRESH_SEED))
    np.savez_compressed(RELAXED, **_in_chunks(f"relaxed-{FRESH_SEED}", relaxed, pairs))


if __name__ == "__main__":
    compute_fresh(*sys.argv[1:]) if sys.argv[1:] else compute()
