"""Cluster expansions fitted to raw, gated, corrected and true labels, scored on chemistries held out.

The cells are the nine-element set's ordered ones of 16 atoms that took no part in the design. With the
argument `ours`, the pretrained surrogate, which takes minutes, is left out.
"""

import runpy
import sys

import ase.io
import numpy as np

from bench import labels, nine_elements
from bench.common import table
from commands import ROOT, shell

HOLDOUT = runpy.run_path(str(ROOT / "tools/sigmelt/examples/labels/holdout.py"))
# Two shells of pairs. The triplets of nine elements would outnumber the cells.
CUTOFFS = (1.05,)


def main():
    frames, truth_eV = labels.nine_frames()
    chosen = [n for n in range(nine_elements.N_DESIGN, len(truth_eV)) if len(frames[n]) == 16]
    labels.correct(labels.WORK / "nine.extxyz", "nine", "--save", str(labels.WORK / "nine.h5"))
    ase.io.write(labels.WORK / "ordered.extxyz", [frames[n] for n in chosen])
    options = "--surrogate", str(labels.WORK / "nine.h5"), "--no-relax"
    labels.correct(labels.WORK / "ordered.extxyz", "ordered", *options)
    shell("rhea-export ordered.jsonl -o ordered-cells.extxyz", labels.WORK)
    cells = ase.io.read(labels.WORK / "ordered-cells.extxyz", ":")
    chosen = [chosen[cell.info["index"]] for cell in cells]
    raw_eV = np.array([cell.info["e_dft_eV_per_atom"] for cell in cells])
    kept = np.array([abs(cell.info["strain_A"]) <= 0.1 for cell in cells])
    energies_eV = {
        "true labels": truth_eV[chosen],
        "raw": raw_eV,
        "raw, gated at 0.10 Å": np.where(kept, raw_eV, np.nan),
        "corrected, default": np.array([cell.info["e_lattice_eV_per_atom"] for cell in cells]),
    }
    if "ours" not in sys.argv:
        theirs = labels.pretrained(frames, chosen, "ordered-chgnet", labels.CHGNET)
        energies_eV["corrected by CHGNet"] = np.array([r["e_lattice_eV_per_atom"] for r in theirs], float)
    vectors = HOLDOUT["cluster_vectors"](cells, CUTOFFS)
    rows = []
    least_meV = None
    for name, values_eV in energies_eV.items():
        predicted_eV = HOLDOUT["held_out_eV"](cells, vectors, values_eV)
        within_meV, correlation = HOLDOUT["score"](cells, predicted_eV, truth_eV[chosen])
        errors_meV = np.array([1000 * np.sqrt(np.mean((predicted_eV - truth_eV[chosen]) ** 2)), within_meV])
        least_meV = errors_meV if least_meV is None else least_meV
        shown = [
            f"{error:.2f} ({error - least:+.2f})" for error, least in zip(errors_meV, least_meV, strict=True)
        ]
        rows.append([name, *shown, f"{correlation:.3f}"])
    head = (
        f"{len(cells)} cells, fitted to",
        "RMS (excess), meV/atom",
        "within a composition",
        "rank correlation",
    )
    table(head, rows)


if __name__ == "__main__":
    main()
