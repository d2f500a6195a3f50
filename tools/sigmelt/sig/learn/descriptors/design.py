"""From a site's matrices and the volume to the columns of the regressions."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt
from typing import Self

import numpy as np

from libsigio.units import Floats, Ints

from .features import GREEN, PAIRS, Described, families
from .irreps import projectors

# Of ln V. The higher ones share a penalty, so they enter only where the range of volumes is wide.
_POWERS = np.arange(1, 5)
# A feature that hardly varies in training, as in a scan of ideal cells, must not be blown up.
_LEAST_SPREAD = 0.01
# A Gaussian kernel over `Design.position` takes up what differs between families of cells. It is about as
# wide as a training set, so it is smooth.
_KERNEL_WIDTH = 2.0
# It is approximated by so many eigenfunctions over at most so many cells, which bounds the cost of a fit.
_KERNEL_RANK = 48
_LANDMARKS = 256
# The scales of columns beside features of unit spread. Each sets where the search for a penalty begins.
_CONSTANT_SCALE = 10.0
_KERNEL_SCALE = 8
# The volume matters more than any one feature of the shape, in fits and in distances alike.
_VOLUME_SCALE = 3
# Printing a structure to six decimals moves its `Design.position` by less.
SAME_POSITION = 1e-4


@dataclass(frozen=True)
class Volumes:
    """Powers of ln V, scaled to ±1 over the training range and continued along their tangents beyond it."""

    centre: float
    half_width: float

    @classmethod
    def of(cls, cells: Sequence[Described]) -> Self:
        """Return the scaling for these training cells."""
        logs = [cell.log_volume for cell in cells]
        return cls((max(logs) + min(logs)) / 2, max((max(logs) - min(logs)) / 2, _LEAST_SPREAD))

    def powers(self, log_volumes: Floats) -> Floats:
        """Return the first four powers, shape (n_volumes, 4)."""
        x = ((log_volumes - self.centre) / self.half_width)[:, None]
        edge = np.clip(x, -1, 1)
        return np.asarray(edge ** (_POWERS - 1) * (edge + _POWERS * (x - edge)))


@dataclass(frozen=True)
class Sites:
    """The sites of one element in several cells, end to end."""

    matrices: Floats  # (n_sites, n_features, size²)
    cells: Ints  # whose each site is
    log_volumes: Floats

    @classmethod
    def of(cls, cells: Sequence[Described], element: str) -> Self:
        """Return the sites of `element`, which at least one of the cells has."""
        parts = {k: cell.matrices[element] for k, cell in enumerate(cells) if element in cell.matrices}
        owners = np.repeat(list(parts), [len(part) for part in parts.values()])
        return cls(
            np.concatenate(list(parts.values())), owners, np.array([c.log_volume for c in cells])[owners]
        )

    @property
    def size(self) -> int:
        """The number of orbitals in the whole shell, 2l + 1."""
        return isqrt(self.matrices.shape[2])

    def traces(self) -> Floats:
        """Return the trace of each matrix, shape (n_sites, n_features)."""
        return np.asarray(self.matrices[:, :, :: self.size + 1].sum(axis=2))

    def parts(self) -> Floats:
        """Return the parts l = 2, 4, ... of each matrix, shape (n_sites, l_shell, n_features, size²)."""
        return self.matrices[:, None] @ projectors(self.size // 2)


def cell_means(values: Floats, cells: Ints) -> Floats:
    """Return, for each row of `values`, the mean over the rows of its cell. `cells` is sorted."""
    _, starts, counts = np.unique(cells, return_index=True, return_counts=True)
    return np.repeat(np.add.reduceat(values, starts) / counts[:, None], counts, axis=0)


def squared_distances(first: Floats, second: Floats) -> Floats:
    """Return the squared distance between each pair of rows, shape (n_first, n_second)."""
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    return np.asarray(np.maximum(squares, 0))


def _kernel(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.exp(-squared_distances(first, second) / (2 * _KERNEL_WIDTH**2)))


@dataclass(frozen=True)
class Design:
    """The scaling of one element's features. Columns come in groups, each of which gets its own penalty."""

    volumes: Volumes
    n_elements: int  # the kinds of neighbour, as in `describe`
    mean: Floats
    spread: Floats
    norms: Floats  # (l_shell, n_features)
    landmarks: Floats  # positions of training cells
    bumps: Floats  # (n_landmarks, n_bumps): the Nyström map of a Gaussian kernel

    @classmethod
    def of(cls, cells: Sequence[Described], element: str, n_kinds: int) -> Self:
        """Return the scaling that gives the features of `element` a spread of about 1 over these cells."""
        sites = Sites.of(cells, element)
        traces = sites.traces()
        sizes = np.sqrt((sites.matrices**2).sum(axis=2).mean(axis=0))
        kinds = families(n_kinds, len(sizes))
        # Angular sums cancel by accident in ideal cells, so their size is judged by their whole family.
        least = _LEAST_SPREAD * (sizes + (np.bincount(kinds, sizes) / np.bincount(kinds))[kinds] / 10) + 1e-9
        norms = np.sqrt((sites.parts() ** 2).sum(axis=3).mean(axis=0) / sites.size) + least
        scaling = Volumes.of(cells), n_kinds, traces.mean(axis=0), traces.std(axis=0) + least, norms
        positions = cell_means(cls(*scaling, np.empty(0), np.empty(0)).position(sites), sites.cells)
        landmarks = positions[np.unique(sites.cells, True)[1][:: 1 + len(cells) // _LANDMARKS]]
        values, vectors = np.linalg.eigh(_kernel(landmarks, landmarks))
        return cls(*scaling, landmarks, _KERNEL_SCALE * (vectors / np.sqrt(values + 1e-6))[:, -_KERNEL_RANK:])

    @property
    def families(self) -> Ints:
        """The family of each feature, shape (n_features,)."""
        return families(self.n_elements, len(self.mean))

    def same_as(self, other: Self) -> bool:
        """Say whether the two give the same columns."""
        return all(map(np.array_equal, vars(self).values(), vars(other).values(), strict=True))

    def scalars(self, sites: Sites) -> tuple[Floats, Ints]:
        """Return the invariant columns (n_sites, n_columns), and their groups."""
        kinds = self.families
        own = (sites.traces() - self.mean) / self.spread
        powers = self.volumes.powers(sites.log_volumes)
        pairs = own[:, kinds == PAIRS]
        blocks = [
            np.full((len(own), 1), _CONSTANT_SCALE),
            _VOLUME_SCALE * powers[:, :1],
            powers[:, 1:2],
            powers[:, 2:],
        ]
        blocks += [own[:, kinds == kind] for kind in range(kinds[-1] + 1)]
        blocks += [block * powers[:, :1] for block in blocks[4:]]
        bumps = _kernel(cell_means(self.position(sites), sites.cells), self.landmarks) @ self.bumps
        blocks += [cell_means(pairs, sites.cells), bumps]
        return np.hstack(blocks), np.repeat(range(len(blocks)), [block.shape[1] for block in blocks])

    def tensors(self, sites: Sites) -> tuple[Floats, Ints]:
        """Return the traceless columns (n_sites, size², n_columns), and their groups."""
        kinds = self.families
        parts = sites.parts() / self.norms[..., None]
        powers = self.volumes.powers(sites.log_volumes)[:, :2, None, None, None]
        pairs = kinds == PAIRS
        extras: list[Floats] = [powers[:, k] * parts[:, :, pairs] for k in range(2)]
        if (green := parts[:, :, kinds == GREEN]).size:
            # The sites of a small cell share much of their anisotropy, from beyond their clusters.
            extras.append(cell_means(green.reshape(len(green), -1), sites.cells).reshape(*green.shape))
        blocks = np.concatenate([parts, *extras], axis=2)
        groups = np.repeat(range(len(extras)), [extra.shape[2] for extra in extras])
        groups = np.concatenate([kinds, kinds[-1] + 1 + groups])
        groups = (groups + (groups[-1] + 1) * np.arange(len(self.norms))[:, None]).ravel()
        return blocks.reshape(len(blocks), len(groups), sites.size**2).mT, groups

    def position(self, sites: Sites) -> Floats:
        """Return invariants by which sites are near or far: the volume, and the shape of the surroundings."""
        shapes = ((sites.traces() - self.mean) / self.spread)[:, self.families != GREEN]
        shapes /= np.sqrt(shapes.shape[1])
        return np.column_stack([_VOLUME_SCALE * self.volumes.powers(sites.log_volumes)[:, 0], shapes])
