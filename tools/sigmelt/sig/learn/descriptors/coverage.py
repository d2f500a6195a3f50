"""How far a structure is from those that a model learned from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from libsigio.units import Floats, Ints

from .design import Design, Sites, squared_distances
from .features import Described

# A margin on the median distance of held-out cells, so that most cells like them are fully covered.
_REACH_PER_MEDIAN = 1.5
# For training cells that are all but the same.
_LEAST_REACH = 1e-3


def designs_of(cells: Sequence[Described], n_kinds: int) -> dict[str, Design]:
    """Return the scaling of the features for each correlated element that the cells have."""
    elements = sorted({element for cell in cells for element in cell.atoms})
    return {element: Design.of(cells, element, n_kinds) for element in elements}


def site_positions(
    designs: Mapping[str, Design], cells: Sequence[Described]
) -> dict[str, tuple[Floats, Ints]]:
    """Return, by element, the `Design.position` of the sites and whose they are."""
    present = {e: Sites.of(cells, e) for e in designs if any(e in cell.atoms for cell in cells)}
    return {element: (designs[element].position(sites), sites.cells) for element, sites in present.items()}


@dataclass(frozen=True)
class Coverage:
    """Call it with cells to get their coverage."""

    designs: dict[str, Design]
    positions: dict[str, Floats]  # of the training sites
    reach: float  # a site this near to one of them is fully covered

    @classmethod
    def of(cls, cells: Sequence[Described], folds: Ints, n_kinds: int) -> Self:
        """Return the coverage of training cells. Its reach follows from the distances between their folds."""
        designs = designs_of(cells, n_kinds)
        worst = np.zeros(len(cells))
        found = site_positions(designs, cells)
        for positions, owners in found.values():
            for fold in np.unique(folds):
                out = folds[owners] == fold
                np.maximum.at(worst, owners[out], _nearest(positions[out], positions[~out]))
        # The median, since held-out groups at the ends of the range are far from all the rest.
        reach = _REACH_PER_MEDIAN * float(np.median(worst[np.isfinite(worst)].tolist() or [0]))
        return cls(designs, {element: pair[0] for element, pair in found.items()}, max(reach, _LEAST_REACH))

    def __call__(self, cells: Sequence[Described]) -> Floats:
        return np.asarray(self.reach / np.maximum(self.distances(cells), self.reach))

    def distances(self, cells: Sequence[Described]) -> Floats:
        """Return how far each cell's worst site is from the nearest training site, shape (n_cells,)."""
        worst = np.array([0 if cell.atoms.keys() <= self.designs.keys() else np.inf for cell in cells], float)
        for element, (positions, owners) in site_positions(self.designs, cells).items():
            np.maximum.at(worst, owners, _nearest(positions, self.positions[element]))
        return worst


def _nearest(points: Floats, known: Floats) -> Floats:
    parts = np.array_split(points, 1 + len(points) // 256)
    squares = [squared_distances(part, known).min(axis=1, initial=np.inf) for part in parts]
    return np.asarray(np.sqrt(np.concatenate(squares)))
