"""A picture of the formation energies, with each binary's convex hull."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial import ConvexHull

from libsigio.figures import new_figure
from libsigio.formats.lattice_labels import Label, Reference
from libsigio.units import Floats

from .collection import merged_by_decoration


def lower_hull(fractions: Floats, energies: Floats) -> Floats:
    """Return the corners (n, 2) of the ground-state line from (0, 0) to (1, 0)."""
    # A point far above closes the hull, and keeps it from being flat.
    points = np.vstack(
        [np.column_stack([fractions, energies])[energies < 0], np.array([[0, 0], [1, 0], [0.5, 1]])]
    )
    corners = points[np.setdiff1d(ConvexHull(points).vertices, len(points) - 1)]
    return np.asarray(corners[np.argsort(corners[:, 0])])


def plot_hulls(labels: Sequence[Label], references: Mapping[str, Reference], path: Path) -> None:
    """Draw one panel per binary, and one for all cells of more elements. A point is a decoration."""
    alloys = [
        label for label in labels if label.order != "pure" and label.e_formation_eV_per_atom is not None
    ]
    panels = defaultdict(list)
    for position, energy_eV in zip(*merged_by_decoration(alloys, "e_formation_eV_per_atom"), strict=True):
        elements, shares = zip(*alloys[position].fractions, strict=True)
        binary = len(elements) == 2
        x = shares[1] if binary else len(elements)
        panels[elements if binary else ()].append((x, 1000 * energy_eV, bool(alloys[position].ground_state)))
    columns = max(1, int(np.ceil(np.sqrt(len(panels)))))
    rows = max(1, -(-len(panels) // columns))
    with new_figure(path, (1.5 + 3 * columns, 1 + 2.4 * rows)) as figure:
        figure.suptitle("" if panels else "no alloy has a formation energy")
        figure.supylabel("formation energy (meV/atom)", size="medium")
        for number, (pair, points) in enumerate(
            sorted(panels.items(), key=lambda item: (not item[0], item[0]))
        ):
            axes = figure.add_subplot(rows, columns, number + 1)
            x, energies_meV, stable = np.array(points).T
            axes.plot(x, energies_meV, ".", ms=4)
            axes.axhline(0, c="0.7", lw=0.7)
            if not pair:
                axes.plot(x[stable > 0], energies_meV[stable > 0], "o", c="C3", mfc="none")
                axes.set(xlabel="number of elements", xticks=np.unique(x))
                continue
            axes.plot(*lower_hull(x, energies_meV).T, "o-", c="C3", mfc="none", lw=1)
            loose = [element for element in pair if references[element].ill_determined]
            axes.set_xlabel(f"fraction of {pair[1]} in {pair[0]}–{pair[1]}")
            axes.set_title(f"ill-determined reference: {', '.join(loose)}" if loose else "", size="small")
