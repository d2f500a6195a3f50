"""Do corrected labels make a better cluster expansion than raw energies? Needs icet.

    python holdout.py CELLS [STRAIN]

CELLS come from rhea-export, without --merge. Each chemistry (a set of elements) is held out in turn; with
only two elements, each composition is. The score is on the ranking of decorations of one composition.
"""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence

import ase.build
import ase.io
import icet
import numpy as np
from ase import Atoms
from scipy.stats import spearmanr

# The reach of pairs and of triplets, in lattice constants: two shells of bcc. A larger set can fix more.
CUTOFFS = (1.05, 1.05)
# A slight ridge penalty, for the clusters that the training cells cannot tell apart.
PENALTY = 1e-3
FEWEST_DECORATIONS = 3


def cluster_vectors(cells: Sequence[Atoms], cutoffs: Sequence[float] = CUTOFFS) -> np.ndarray:
    """Return icet's cluster vector of each cell, shape (n_cells, n_clusters)."""
    info = cells[0].info
    elements = sorted({symbol for cell in cells for symbol in cell.symbols})
    parent = ase.build.bulk(elements[0], info["parent"], a=info["a_A"], covera=info.get("c_over_a"))
    space = icet.ClusterSpace(parent, [cutoff * info["a_A"] for cutoff in cutoffs], elements)
    return np.array([space.get_cluster_vector(cell) for cell in cells])


def composition_of(cell: Atoms) -> str:
    """Return the atomic fractions as text, the same for any size of cell."""
    return " ".join(f"{symbol}{n / len(cell):.4f}" for symbol, n in sorted(Counter(cell.symbols).items()))


def held_out_eV(cells: Sequence[Atoms], vectors: np.ndarray, energies_eV: np.ndarray) -> np.ndarray:
    """Return each cell's energy per atom by an expansion fitted without its chemistry. NaN is not fitted."""
    groups = np.array([" ".join(sorted(set(cell.symbols))) for cell in cells])
    if len({symbol for cell in cells for symbol in cell.symbols}) == 2:
        groups = np.array([composition_of(cell) for cell in cells])
    predicted_eV = np.zeros(len(cells))
    for group in set(groups):
        used = (groups != group) & np.isfinite(energies_eV)
        mean_eV = energies_eV[used].mean()
        normal = vectors[used].T @ vectors[used] + PENALTY * np.eye(vectors.shape[1])
        interactions_eV = np.linalg.solve(normal, vectors[used].T @ (energies_eV[used] - mean_eV))
        predicted_eV[groups == group] = vectors[groups == group] @ interactions_eV + mean_eV
    return predicted_eV


def by_composition(
    cells: Sequence[Atoms], predicted_eV: np.ndarray, reference_eV: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each composition that can be ranked: its first cell, and both energies about their means."""
    compositions = np.array([composition_of(cell) for cell in cells])
    decorations = np.array([cell.info["decoration"] for cell in cells])
    for composition, first in zip(*np.unique(compositions, return_index=True), strict=True):
        members = [decorations == key for key in np.unique(decorations[compositions == composition])]
        if len(members) >= FEWEST_DECORATIONS:
            ours, theirs = np.array([[predicted_eV[m].mean(), reference_eV[m].mean()] for m in members]).T
            yield first, ours - ours.mean(), theirs - theirs.mean()


def score(cells: Sequence[Atoms], predicted_eV: np.ndarray, reference_eV: np.ndarray) -> tuple[float, float]:
    """Return the RMS error within compositions in meV/atom, and their mean rank correlation."""
    errors_eV = []
    correlations = []
    for _, ours, theirs in by_composition(cells, predicted_eV, reference_eV):
        errors_eV += list(ours - theirs)
        correlations.append(spearmanr(ours.round(6), theirs)[0] if np.ptp(ours) > 1e-6 else 0)
    if not correlations:
        sys.exit(f"No composition has {FEWEST_DECORATIONS} decorations, so there is nothing to rank.")
    return 1000 * np.sqrt(np.mean(np.square(errors_eV))), float(np.mean(correlations))


def main(path: str, strain_A: str = "0.1") -> None:
    """Print the scores. The gate keeps frames within `strain_A` of their best lattice constant."""
    cells = list(ase.io.iread(path))
    vectors = cluster_vectors(cells)
    labels_eV = np.array([cell.get_potential_energy() / len(cell) for cell in cells])
    raw_eV = np.array([cell.info["e_dft_eV_per_atom"] for cell in cells])
    kept = np.array([abs(cell.info["strain_A"]) <= float(strain_A) for cell in cells])
    print("fitted to             RMS error (meV/atom)  rank correlation, against the corrected labels")
    for name, energies_eV in {
        "raw": raw_eV,
        "raw, gated": np.where(kept, raw_eV, np.nan),
        "corrected": labels_eV,
        "corrected and gated": np.where(kept, labels_eV, np.nan),
    }.items():
        error_meV, correlation = score(cells, held_out_eV(cells, vectors, energies_eV), labels_eV)
        print(f"{name:21} {error_meV:20.1f} {correlation:17.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
