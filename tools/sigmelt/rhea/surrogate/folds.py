"""Which of the models corrects each frame, and which must not be fitted to its energy.

A decoration with few frames, such as twins, lies in one fold. One with many, such as an MD run, is spread
out in blocks, and a frame is hidden from the model of every fold that holds a near copy of it.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from libsigio.units import Ints
from sigmelt.potentials.copies import Nearness, blocks, of_all_frames, parts_touched, reordered

from ..lattice.mapping import Rejection
from ..lattice.samples import Sample

N_FOLDS = 5
# Several blocks each, so that every model sees all stretches of a run.
_BLOCKS_PER_FOLD = 4
# A decoration with fewer frames than the first is never split, and one with more than the second always is.
_FEWEST_SPLIT = 4
_MOST_WHOLE = 12
# Relaxation moves atoms by less than this, and rattling by more.
_STILL_A = 0.04


@dataclass
class Shapes:
    """What tells near copies among the frames of one decoration."""

    layouts: np.ndarray  # (n_frames,), equal for one list of elements
    rattles: np.ndarray  # (n_frames, 3 n_atoms at most), of length 1, or 0 for a still frame
    least_correlations: np.ndarray  # (n_frames,)
    invariants: np.ndarray  # (n_frames, 8), scaled so that copies lie within 1

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        """Return the shapes of frames of one decoration."""
        rattles = np.zeros(
            (len(samples), 3 * max(len(sample.frame.numbers) for sample in samples)), np.float32
        )
        invariants = np.zeros((len(samples), 8))
        for number, mapped in enumerate(sample.mapped for sample in samples):
            invariants[number, :3] = (mapped.stretches + np.log(mapped.spacing_A)) / 0.004
            if mapped.rms_displacement_A > _STILL_A:
                moves_A = mapped.displacements_A
                rattles[number, : moves_A.size] = moves_A.ravel() / np.linalg.norm(moves_A)
                invariants[number, 3:] = (
                    np.quantile(np.linalg.norm(moves_A, axis=1), np.linspace(0, 1, 5)) / 1e-4
                )
        freedoms = np.array([max(1, 3 * len(sample.frame.numbers) - 3) for sample in samples])
        layouts = [zlib.crc32(sample.frame.numbers.astype(np.uint8).tobytes()) for sample in samples]
        # Independent rattles correlate by chance, by about 1 / sqrt(freedoms).
        return cls(np.array(layouts), rattles, np.clip(5 / np.sqrt(freedoms), 0.5, 0.98), invariants)

    def take(self, rows: Ints) -> Shapes:
        """Return the shapes of these frames alone."""
        return Shapes(*(getattr(self, field.name)[rows] for field in fields(self)))

    def near(self, frames: Shapes) -> NDArray[np.bool_]:
        """Return (n_frames, n_own): one rattle at any volume, a symmetric copy, or twins."""
        width = min(self.rattles.shape[1], frames.rattles.shape[1])
        alike = frames.rattles[:, :width] @ self.rattles[:, :width].T > self.least_correlations
        alike &= frames.layouts[:, None] == self.layouts
        squares = np.square(frames.invariants).sum(1)[:, None] + np.square(self.invariants).sum(1)
        alike |= squares - 2 * frames.invariants @ self.invariants.T < 1
        # Many still frames are an equation of state or an elastic scan, which can be split.
        if (still := self.invariants[:, -1] == 0).sum() <= _FEWEST_SPLIT:
            alike |= (frames.invariants[:, -1:] == 0) & still
        return np.asarray(alike)


@dataclass
class Split:
    shapes: Shapes
    hidden: np.ndarray  # (n_frames,), bit k is set if model k did not see the frame


@dataclass
class Folds:
    by_frame: dict[str, int]
    by_decoration: dict[str, int]
    split: dict[str, Split]

    def fold_of(self, sample: Sample) -> int:
        """Return a fold whose model saw neither the frame nor a near copy, also for a frame that is new."""
        key = sample.pattern.key
        if key not in self.split:
            return self.by_decoration.get(key, int(key[-8:], 16) % N_FOLDS)
        if sample.frame.structure_hash in self.by_frame:
            return self.by_frame[sample.frame.structure_hash]
        near = self.split[key].shapes.near(Shapes.of([sample]))[0]
        clean = int(np.bitwise_and.reduce(self.split[key].hidden[near], initial=2**N_FOLDS - 1))
        if not clean:
            raise Rejection("every model of the saved fit saw a near copy of it; fit again with this frame")
        return clean.bit_length() - 1


def _nearness(samples: Sequence[Sample], shapes: Shapes) -> Nearness:
    """Add to what `Shapes` tells the frames whose atoms, in another order, differ by half their rattle."""
    rattles_A = np.array([sample.mapped.rms_displacement_A for sample in samples])
    moved = rattles_A > _STILL_A
    within_A = rattles_A[moved].min() / 2 if moved.any() else 0
    in_any_order = of_all_frames(reordered([sample.frame for sample in samples], within_A), len(samples))
    return lambda rows: shapes.near(shapes.take(rows)) | (in_any_order(rows) & moved & moved[rows, None])


def assign_folds(samples: Sequence[Sample]) -> tuple[Folds, Ints]:
    """Return the folds, and each frame's bits: bit k is set if model k must not see it."""
    groups = defaultdict(list)
    for number, sample in enumerate(samples):
        groups[tuple(np.unique(sample.frame.numbers).tolist()), sample.pattern.key].append(number)
    systems = Counter(elements for (elements, _), members in groups.items() for _ in members)
    peers = {own: sum(n for other, n in systems.items() if set(own) <= set(other)) for own in systems}
    folds = Folds({}, {}, {})
    hidden = np.zeros(len(samples), np.int64)
    turn = 0
    # Dealing system by system gives every model its share of each.
    for (elements, key), members in sorted(groups.items()):
        if len(members) < _FEWEST_SPLIT or len(members) <= min(_MOST_WHOLE, peers[elements] / N_FOLDS):
            folds.by_decoration[key] = turn % N_FOLDS
            hidden[members] = 1 << turn % N_FOLDS
            turn = turn + 1
            continue
        shapes = Shapes.of([samples[number] for number in members])

        near = _nearness([samples[number] for number in members], shapes)
        block = turn + blocks(near, len(members), len(members) // (_BLOCKS_PER_FOLD * N_FOLDS))
        hidden[members] = parts_touched(near, block % N_FOLDS)
        turn = int(block.max()) + 1
        folds.split[key] = Split(shapes, hidden[members])
        folds.by_frame |= {
            samples[n].frame.structure_hash: int(b) % N_FOLDS for n, b in zip(members, block, strict=True)
        }
    return folds, hidden
