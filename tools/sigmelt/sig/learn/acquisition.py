"""Active learning: the batch of structures on which a model is least sure."""

from dataclasses import dataclass

import numpy as np

from libsigio.errors import InputError
from libsigio.formats.sigma import Setup
from libsigio.frames import Frame
from libsigio.units import Floats

from .descriptors.design import SAME_POSITION, Sites, squared_distances
from .descriptors.features import Described
from .examples import DYNAMIC, SCALARS
from .model import Model
from .scope import check_like, describe_frame
from .spins import MagneticOrder


@dataclass(frozen=True)
class _Expected:
    """The error of Σ that the model expects of one cell. All are means over its sites."""

    variance: float  # in eV²
    loadings: Floats  # in eV; the product of two cells' is their covariance through the fit's weights
    position: Floats  # as for coverage


class Acquisition:
    """Offer it frames, and then ask for those whose labels the model needs most."""

    def __init__(self, model: Model, like: Setup | None = None, order: MagneticOrder | None = None) -> None:
        if like:
            check_like(model.fitted.scope, like)
        self.model = model
        self._order = order or MagneticOrder()
        self._offered: dict[int, _Expected] = {}
        shells = model.fitted.base.shells
        # The lattice sees Σ less the double counting, so the error of the latter does not count.
        self._heads = {
            element: [head for name, head in fit.heads.items() if name not in SCALARS]
            for element, fit in shells.items()
        }
        self._roots = {}
        for element, heads in self._heads.items():
            values, vectors = np.linalg.eigh(np.sum([head.isotropic.covariance for head in heads], axis=0))
            self._roots[element] = vectors * np.sqrt(np.maximum(values, 0))

    def spins(self, frame: Frame) -> frozenset[tuple[int, int]]:
        """Return what tells two magnetic orders of one structure apart, if the model is spin-polarised."""
        spins = self._order(frame) if self.model.fitted.scope.state.spin_polarised else {}
        return frozenset((atom, sign * spins[min(spins)]) for atom, sign in spins.items())

    def offer(self, key: int, frame: Frame) -> bool:
        """Keep a frame as a candidate under `key`. Return False instead if the model was trained on it."""
        fitted = self.model.fitted
        cell = describe_frame(fitted.scope, frame, self._order)
        if DYNAMIC not in fitted.base.learned.get(cell.system, []):
            cause = (
                f"the model has learned no self-energy of {cell.system}, so it has no uncertainty to go by"
            )
            raise InputError(frame.where, cause, "Choose the first runs without --model")
        if self.model.coverage.distances([cell])[0] < SAME_POSITION:
            return False
        self._offered[key] = self._expected(cell)
        return True

    def least_sure(self, count: int) -> list[int]:
        """Return the keys of `count` candidates, the most uncertain first.

        Each has the largest variance of Σ at low frequency, given the labels of those before it: this is a
        pivoted Cholesky factorisation of the errors' covariance. Two cells share the error of the fit's
        weights. They share the rest of their variance too if they are within the model's reach of each
        other, so a near copy of a chosen cell has next to none left.
        """
        keys = list(self._offered)
        variances = np.array([one.variance for one in self._offered.values()])
        loadings = np.array([one.loadings for one in self._offered.values()])
        positions = np.array([one.position for one in self._offered.values()])
        local_eV = np.sqrt(np.maximum(variances - (loadings**2).sum(axis=1), 0))
        left = variances.copy()
        factor = np.zeros((min(count, len(keys)), len(keys)))
        chosen = []
        for step in range(len(factor)):
            best = int(left.argmax())
            chosen.append(keys[best])
            # What is left of a cell that the others determine is rounding, which must not be divided by.
            if left[best] > 1e-10 * variances[best]:
                squares = squared_distances(positions[[best]], positions)[0]
                shared = local_eV * local_eV[best] * np.exp(-squares / (2 * self.model.coverage.reach**2))
                covariances = loadings @ loadings[best] + shared - factor[:step, best] @ factor[:step]
                factor[step] = covariances / np.sqrt(left[best])
            left -= factor[step] ** 2
            left[best] = -np.inf
        return chosen

    def _expected(self, cell: Described) -> _Expected:
        variance = 0.0
        loadings = []
        position = []
        for element, fit in self.model.fitted.base.shells.items():
            root = self._roots[element]
            if element in cell.atoms:
                sites = Sites.of([cell], element)
                scalars = fit.design.scalars(sites)[0]
                tensors = fit.design.tensors(sites)[0]
                variance += float(np.sum([head.variance(scalars, tensors) for head in self._heads[element]]))
                loadings.append(scalars.sum(axis=0) @ root)
                position.append(fit.design.position(sites).sum(axis=0))
            else:
                loadings.append(np.zeros(len(root)))
                position.append(np.zeros(self.model.coverage.positions[element].shape[1]))
        n_sites = cell.n_sites
        return _Expected(variance / n_sites, np.hstack(loadings) / n_sites, np.hstack(position) / n_sites)
