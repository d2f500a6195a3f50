"""Cluster expansions fitted to raw, gated, corrected and true labels, scored on chemistries held out.

The cells are the ordered ones of 16 atoms that have a true label, from both seeds of the nine-element set.
The expansion's form and penalties are chosen on the true labels alone. With the argument `ours`, the
pretrained surrogate, which takes minutes, is left out.
"""

import itertools
import runpy
import sys

import ase.io
import numpy as np

from bench import labels
from bench.common import table
from commands import ROOT, shell

HOLDOUT = runpy.run_path(str(ROOT / "tools/sigmelt/examples/labels/holdout.py"))
# Three shells of pairs and of triplets. Quadruplets did not lower the error on the true labels.
CUTOFFS = (1.45, 1.45)
# The spreads to try, over the noise, of the coefficients of pairs, triplets and products of concentrations.
SPREADS = (2, 5, 12), (0.2, 0.5, 1.2), (1, 2.5, 6)
FREE = 100
# The variance of an energy that is not to be fitted, over the others'.
IGNORED = 1e8


def chosen_frames():
    """Return the frames, and their true labels in eV/atom."""
    stored, fresh = (zip(*found, strict=False) for found in (labels.nine_frames(), labels.fresh_frames()))
    frames, truth_eV = zip(*(pair for pair in (*stored, *fresh) if len(pair[0]) == 16), strict=True)
    return frames, np.array(truth_eV)


def chemistries_of(cells):
    return np.unique([" ".join(sorted(set(cell.symbols))) for cell in cells], return_inverse=True)[1]


def overlaps(cells):
    """Return the cells' dot products in each kind of cluster: shape (4, n_cells, n_cells).

    The last kind, products of two concentrations, takes up the energy of the mismatch in size.
    """
    n_points = len({symbol for cell in cells for symbol in cell.symbols})
    n_to_pairs = HOLDOUT["cluster_vectors"](cells, CUTOFFS[:1]).shape[1]
    parts = np.hsplit(HOLDOUT["cluster_vectors"](cells, CUTOFFS), [n_points, n_to_pairs])
    points, pairs, triplets = (part @ part.T for part in parts)
    return np.array([points, pairs, triplets, (points - 1) ** 2])


def held_out_eV(kernel, chemistries, energies_eV):
    """Return each cell's energy by the ridge fit to the other chemistries. NaN is not fitted.

    One inverse gives all of those fits (Rasmussen and Williams 2006, 5.4.2).
    """
    known = np.isfinite(energies_eV)
    predicted_eV = np.where(known, energies_eV, mean_eV := energies_eV[known].mean())
    inverse = np.linalg.inv(kernel + np.diag(np.where(known, 1, IGNORED)))
    weights = inverse @ (predicted_eV - mean_eV)
    for own in np.unique(chemistries)[:, None] == chemistries:
        predicted_eV[own] -= np.linalg.solve(inverse[np.ix_(own, own)], weights[own])
    return predicted_eV


def best_kernel(cells, truth_eV):
    """Return the kernel of the penalties that predict the true labels best."""
    parts = overlaps(cells)
    chemistries = chemistries_of(cells)
    kernels = (np.tensordot(np.square([FREE, *spreads]), parts, 1) for spreads in itertools.product(*SPREADS))
    return min(kernels, key=lambda kernel: np.std(held_out_eV(kernel, chemistries, truth_eV) - truth_eV))


def resampled_meV(cells, predicted_eV, truth_eV):
    """Return the RMS error within compositions and over all cells, each with 1,000 bootstrap values after it.

    The bootstrap draws whole chemistries, since their cells were held out together.
    """
    chemistries = chemistries_of(cells)
    count = chemistries.max() + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), 1000)
    weights = np.vstack([np.ones(count), draws])
    ranked = list(HOLDOUT["by_composition"](cells, predicted_eV, truth_eV))
    within = (
        np.concatenate([[chemistries[first]] * len(ours) for first, ours, _ in ranked]),
        np.concatenate([ours - theirs for _, ours, theirs in ranked]),
    )
    return np.array(
        [
            1000 * np.sqrt(weights[:, owners] @ errors_eV**2 / weights[:, owners].sum(1))
            for owners, errors_eV in (within, (chemistries, predicted_eV - truth_eV))
        ]
    )


def main():
    frames, truth_eV = chosen_frames()
    ase.io.write(labels.WORK / "ordered.extxyz", frames)
    labels.correct(labels.WORK / "ordered.extxyz", "ordered", "--surrogate", labels.nine_fit(), "--no-relax")
    shell("rhea-export ordered.jsonl -o ordered-cells.extxyz", labels.WORK)
    cells = ase.io.read(labels.WORK / "ordered-cells.extxyz", ":")
    places = [cell.info["index"] for cell in cells]
    truth_eV = truth_eV[places]
    raw_eV = np.array([cell.info["e_dft_eV_per_atom"] for cell in cells])
    kept = np.array([abs(cell.info["strain_A"]) <= 0.1 for cell in cells])
    energies_eV = {
        "true labels": truth_eV,
        "raw": raw_eV,
        "raw, gated at 0.10 Å": np.where(kept, raw_eV, np.nan),
        "ours": np.array([cell.info["e_lattice_eV_per_atom"] for cell in cells]),
    }
    if "ours" not in sys.argv:
        theirs = labels.pretrained(frames, range(len(frames)), "cells-chgnet", labels.CHGNET)
        energies_eV["CHGNet's"] = np.array([theirs[n].get("e_lattice_eV_per_atom") for n in places], float)
    kernel = best_kernel(cells, truth_eV)
    predicted_eV = {name: held_out_eV(kernel, chemistries_of(cells), e) for name, e in energies_eV.items()}
    errors_meV = {name: resampled_meV(cells, e, truth_eV) for name, e in predicted_eV.items()}
    excess_meV = {name: errors - errors_meV["true labels"] for name, errors in errors_meV.items()}
    rows = [
        [
            name,
            *(
                f"{error[0]:.2f} ({excess[0]:+.2f} ± {excess.std():.2f})"
                for error, excess in zip(errors_meV[name], excess_meV[name], strict=True)
            ),
            labels.rms(1000 * (values_eV - predicted_eV["true labels"])),
            f"{HOLDOUT['score'](cells, values_eV, truth_eV)[1]:.3f}",
        ]
        for name, values_eV in predicted_eV.items()
    ]
    head = "within a composition: RMS (excess), meV/atom", "over all cells"
    table([f"{len(cells)} cells, fitted to", *head, "from the true labels' fit", "rank correlation"], rows)
    if "CHGNet's" in excess_meV:
        margins = excess_meV["CHGNet's"] / 2 - excess_meV["ours"]
        table(
            ["", *head],
            [["half CHGNet's excess less ours", *(f"{m[0]:+.2f} ± {m.std():.2f}" for m in margins)]],
        )


if __name__ == "__main__":
    main()
