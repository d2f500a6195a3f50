"""The exact nearest structures of a large set, found without measuring the distance to most of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import heappop, heappush
from typing import Any

import numpy as np

from libsigio.archive import stack_padded
from libsigio.units import Floats

from ..fingerprint import by_element, distances

# Later eigenvalues are a thousandth of the first.
_SUMMARY_LENGTH = 32


def _mean_fingerprints(fingerprints: Floats, counts: Sequence[int]) -> list[Floats]:
    return [
        np.einsum("kal->kl", part) / np.float32(part.shape[1]) for part in by_element(fingerprints, counts)
    ]


def summarise(fingerprints: Floats, counts: Sequence[int], volumes_A3_per_atom: Floats) -> Floats:
    """Return ln V, then the leading mean eigenvalues of each element; shape (n_structures, n_features)."""
    means = _mean_fingerprints(fingerprints[:, :, :_SUMMARY_LENGTH], counts)
    return np.column_stack(
        [np.log(volumes_A3_per_atom, dtype=np.float32), *stack_padded(means, _SUMMARY_LENGTH)]
    )


@dataclass(frozen=True)
class Index:
    """The fingerprints (n_structures, n_atoms, length) of cells with `counts` atoms of each element."""

    fingerprints: Floats
    counts: Sequence[int]

    @cached_property
    def _means(self) -> list[Floats]:
        return _mean_fingerprints(self.fingerprints, self.counts)

    def _lower_bounds(self, query: Floats, counts: Sequence[int]) -> Floats:
        """No pairing brings the atoms closer, on average, than their mean fingerprints are."""
        length = self.fingerprints.shape[2]
        bounds = np.zeros(len(self.fingerprints))
        for part, means in zip(by_element(query, counts), self._means, strict=True):
            gaps = means - stack_padded([part.mean(axis=0)], length)[0, :length]
            bounds += np.sqrt(np.einsum("kl,kl->k", gaps, gaps)) * len(part) / len(query)
        return bounds - 2e-6  # room for single precision

    def ranked(
        self, query: Floats, counts: Sequence[int], allowed: Any = None
    ) -> Iterator[tuple[float, int]]:
        """Yield (distance, position), nearest first, of the structures that the mask `allowed` admits."""
        bounds = self._lower_bounds(query, counts)
        waiting = np.arange(len(bounds)) if allowed is None else np.flatnonzero(allowed)
        waiting = waiting[np.argsort(bounds[waiting])]
        step = 32
        measured: list[tuple[float, int]] = []
        while len(waiting) or measured:
            if measured and not (len(waiting) and bounds[waiting[0]] < measured[0][0]):
                yield heappop(measured)
                continue
            batch = waiting[:step]
            waiting = waiting[step:]
            step = min(2 * step, 512)
            found = distances(query, self.fingerprints[batch], counts)
            for pair in zip(found.tolist(), batch.tolist(), strict=True):
                heappush(measured, pair)
